"""The serving peers: FastAPI that takes JPEG uploads into Keras or into ONNX Runtime. They use no DermAI code."""

import json
import os
import sys
from collections.abc import Callable
from threading import Semaphore

import cv2
import numpy as np
import uvicorn
from fastapi import FastAPI, UploadFile

OPTIONS = json.loads(sys.argv[1])
CORES = os.cpu_count() or 1


def with_keras() -> Callable[[np.ndarray], np.ndarray]:
    import keras
    import tensorflow as tf

    model = keras.saving.load_model(f"{OPTIONS['backbone']}.keras")
    compiled = tf.function(lambda batch: model(batch, training=False))  # `predict` costs more for one image
    return lambda batch: compiled(batch).numpy()


def with_onnx_runtime() -> Callable[[np.ndarray], np.ndarray]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a request on each core
    session = onnxruntime.InferenceSession(f"{OPTIONS['backbone']}.onnx", options)
    return lambda batch: session.run(None, {"input": batch.transpose(0, 3, 1, 2)})[0]


classify = with_keras() if OPTIONS["runtime"] == "Keras" else with_onnx_runtime()
free_cores = Semaphore(CORES)
cv2.setNumThreads(1)
app = FastAPI()


@app.post("/predict")
def predict(file: UploadFile) -> list[float]:
    with free_cores:
        pixels = cv2.imdecode(np.frombuffer(file.file.read(), np.uint8), cv2.IMREAD_COLOR_RGB)
        side = min(pixels.shape[:2])
        top, left = (np.array(pixels.shape[:2]) - side) // 2
        square = cv2.resize(
            pixels[top : top + side, left : left + side], [OPTIONS["size"]] * 2, interpolation=cv2.INTER_AREA
        )
        return classify(square[None].astype(np.float32) / 127.5 - 1)[0].tolist()


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[-1]), log_level="warning")
