"""Makes keras_model.onnx. Run it in an environment of its own:

pip install keras==3.16.0 tensorflow-cpu==2.22.0 tf2onnx==1.17.0
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
from keras import layers

image = keras.Input((None, None, 3))
x = layers.Conv2D(8, 3, strides=2, padding="same")(image)
x = layers.ReLU()(layers.BatchNormalization()(x))
x = layers.MaxPooling2D()(x)
x = layers.Reshape((-1, 8))(x)
x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
# tf2onnx cannot convert the exact GELU.
x = keras.activations.gelu(layers.Dense(12)(x), approximate=True)
x = layers.GlobalAveragePooling1D()(x)
model = keras.Model(image, layers.Dense(5, activation="softmax")(x))

# Biases start as zeros and scales as ones, which would hide a mix-up.
random = np.random.default_rng(0)
for weight in model.weights:
    is_scale = weight.name in ("gamma", "moving_variance")
    weight.assign(random.normal(float(is_scale), 0.3, weight.shape))

signature = [tf.TensorSpec((None, None, None, 3), name="image")]
function = tf.function(lambda image: {"classes": model(image)}, input_signature=signature)
path = Path(__file__).with_name("keras_model.onnx")
tf2onnx.convert.from_function(function, signature, output_path=str(path))
