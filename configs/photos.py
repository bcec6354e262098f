"""Our recipe for photos: frozen DINOv2 features, and Margin. The labelling commands start from it.

python -m campal_jax.main --config=configs/photos.py --config.data.path=FOLDER_OF_CLASS_FOLDERS

docs/labeling.md has its accuracy and its times.
"""

from ml_collections import ConfigDict

import campal_jax


def get_config() -> ConfigDict:
    """The recipe, whose values are in `campal_jax/config/recipes.py`."""
    return campal_jax.get_config("photos")
