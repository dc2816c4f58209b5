"""ResNet-18 in Keras 3, from the bytes of a photograph to ImageNet classes, for any batch size.

python examples/resnet.py [PHOTO]
"""

import os
from pathlib import Path

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np
import skimage.data
from common import EXPORTERS, load_weights, parse_arguments
from keras import layers
from PIL import Image, ImageOps

import edge_export

weights = load_weights("timm/resnet18.a1_in1k")


def apply_conv_bn(x: keras.KerasTensor, name: str, norm_name: str, stride: int = 1) -> keras.KerasTensor:
    kernel = weights[f"{name}.weight"].transpose(2, 3, 1, 0)
    layer = layers.Conv2D(kernel.shape[3], kernel.shape[:2], stride, use_bias=False, kernel_initializer="zeros")
    norm = layers.BatchNormalization(epsilon=1e-5)
    x = norm(layer(layers.ZeroPadding2D(len(kernel) // 2)(x)))
    layer.set_weights([kernel])
    norm.set_weights([weights[f"{norm_name}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")])
    return x


def build_model() -> keras.Model:
    pixels = keras.Input((256, 256, 3), dtype="uint8")
    x = layers.Rescaling(1 / 255)(layers.CenterCrop(224, 224)(pixels))
    x = layers.Normalization(mean=[0.485, 0.456, 0.406], variance=np.square([0.229, 0.224, 0.225]))(x)
    x = layers.MaxPool2D(3, 2)(layers.ZeroPadding2D()(keras.ops.relu(apply_conv_bn(x, "conv1", "bn1", 2))))
    for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = keras.ops.relu(apply_conv_bn(x, f"{block}.conv1", f"{block}.bn1", stride))
        shortcut = x if stride == 1 else apply_conv_bn(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = keras.ops.relu(apply_conv_bn(y, f"{block}.conv2", f"{block}.bn2") + shortcut)
    head = layers.Dense(1000, "softmax", kernel_initializer="zeros")
    probabilities = head(layers.GlobalAveragePooling2D()(x))
    head.set_weights([weights["fc.weight"].T, weights["fc.bias"]])
    return keras.Model(pixels, probabilities)


classify = build_model()


def create_example_inputs(photo: str | None = None) -> tuple[np.ndarray]:
    """Load `photo`, which defaults to scikit-image's photograph of a cat."""
    image = Image.open(photo) if photo else Image.fromarray(skimage.data.chelsea())
    return (np.asarray(ImageOps.fit(image.convert("RGB"), (256, 256)))[None],)


def export_model(path: Path, quantize: str | None = None) -> edge_export.ExportedModel:
    names = {"input_names": ["pixels"], "output_names": ["probabilities"]}
    return EXPORTERS[path.suffix](
        classify, create_example_inputs(), path, polymorphic_shapes="b, ...", quantize=quantize, **names
    )


if __name__ == "__main__":
    paths, quantize, photo = parse_arguments("resnet", __doc__, "an image file")
    for path in paths:
        model = export_model(path, quantize)
        [probabilities] = model(*create_example_inputs(photo))
        print(model)
        print("  ImageNet classes:", ", ".join(f"{i} ({probabilities[i]:.0%})" for i in np.argsort(-probabilities)[:3]))
