"""Generated photos, and a small checkpoint in DINOv2's form whose features tell them apart."""

import numpy as np
import safetensors.numpy
from PIL import Image

COLOURS = {"daisy": (220, 220, 60), "rose": (200, 30, 60), "iris": (50, 60, 210)}
# The labels of the files that the `take` fixture gives odd names.
CLEAN = {
    "a/x.png": "daisy",
    "b/x.png": "rose",
    "cat+dog é #1.png": "rose",
    "=1+1, <script>.png": "=iris",
}


def photo(rng, name, size=(40, 30)):
    """Blotches around the colour of the class."""
    blotches = np.clip(rng.normal(COLOURS[name], 45, (3, 3, 3)), 0, 255).astype(np.uint8)
    return Image.fromarray(blotches).resize(size)


def write_photos(folder, each=20, by_class=False, seed=0):
    """Returns each file's class, by its path in `folder`."""
    rng, truth = np.random.default_rng(seed), {}
    for number, name in enumerate(list(COLOURS) * each):
        path = f"{name}/{number}.png" if by_class else f"{seed}_{number:03d}.png"
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        photo(rng, name, (40 + number % 3, 30)).save(folder / path)
        truth[path] = name
    return truth


def write_small_dinov2(folder, seed=0):
    rng, layer = np.random.default_rng(seed), "encoder.layer.0"
    shapes = {f"{layer}.attention.attention.{name}": (64, 64) for name in ("query", "key", "value")}
    shapes |= {f"{layer}.attention.output.dense": (64, 64)}
    shapes |= {f"{layer}.mlp.fc1": (256, 64), f"{layer}.mlp.fc2": (64, 256)}
    shapes |= {"embeddings.patch_embeddings.projection": (64, 3, 14, 14)}
    tensors = {f"{n}.weight": rng.normal(size=s) / np.prod(s[1:]) ** 0.5 for n, s in shapes.items()}
    tensors |= {f"{name}.bias": np.zeros(shape[0]) for name, shape in shapes.items()}
    for norm in (f"{layer}.norm1", f"{layer}.norm2", "layernorm"):
        tensors |= {f"{norm}.weight": np.ones(64), f"{norm}.bias": np.zeros(64)}
    tensors |= {f"{layer}.layer_scale{n}.lambda1": np.ones(64) for n in (1, 2)}
    tensors["embeddings.cls_token"] = np.zeros((1, 1, 64))
    tensors["embeddings.position_embeddings"] = rng.normal(size=(1, 10, 64)) / 10
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {name: np.ascontiguousarray(x, np.float32) for name, x in tensors.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return {"model.name": "dinov2_small", "model.weights": str(folder), "model.resolution": 28}
