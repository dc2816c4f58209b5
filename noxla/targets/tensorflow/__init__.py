"""The `tensorflow` target, and `portable`, whose graphs are also valid for the stock TFLite and TF.js converters."""
