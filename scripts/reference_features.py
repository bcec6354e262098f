"""Records what the PyTorch originals of the pretrained backbones say, for the tests to hold.

pip install torch torchvision timm transformers
python scripts/reference_features.py tests/reference_features.json
"""

import json
import sys
from pathlib import Path

import numpy as np
import timm
import torch
import transformers


def pattern(side: int) -> np.ndarray:
    """A colour image with detail at several scales. tests/test_pretrained.py draws the same."""
    y, x, channel = np.ogrid[:side, :side, 1:4]
    return (127 + 127 * np.sin(x * y / (90 * channel) + x / 17)).astype(np.uint8)


def main() -> None:
    """Writes every eighth unit-norm feature, for each backbone at two sizes."""
    dinov2 = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
    resnet = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    mean, deviation = (torch.tensor(resnet.pretrained_cfg[name]) for name in ("mean", "std"))
    nets = {"dinov2_small": lambda x: dinov2(x).pooler_output, "resnet18_imagenet": resnet}
    recorded: dict[str, dict[int, list[float]]] = {name: {} for name in nets}
    for name, net in nets.items():
        for side in (112, 224):
            x = (torch.from_numpy(pattern(side)) / 255 - mean) / deviation
            with torch.inference_mode():
                features = torch.nn.functional.normalize(net(x.permute(2, 0, 1)[None]))[0]
            recorded[name][side] = [round(value, 6) for value in features[::8].tolist()]
    Path(sys.argv[1]).write_text(json.dumps(recorded) + "\n", "utf-8")


if __name__ == "__main__":
    main()
