"""The `tflite` target: LiteRT's builtin ops, in forms that XNNPACK accepts and every LiteRT API runs correctly."""
