"""Our recipe for photos, and what a labelling project does: DINOv2, spreading and Herding.

python -m campal_jax.main --config=configs/photos.py --config.data.path=FOLDER_OF_CLASS_FOLDERS

On 2,000 flower photos it reaches 95.8% with 20 labels (five seeds; random labels give 91.2%), in
about 3 minutes on 2 CPU cores, nearly all of them for the features.
"""

from ml_collections import ConfigDict

import campal_jax


def get_config() -> ConfigDict:
    """The quick start's values, with these changes."""
    changes = {
        "budget.initial": 20,
        "budget.query": 20,
        "budget.cycles": 10,
        "budget.candidates": 0,
        "learner.name": "spreading",
        "strategy.name": "herding",
        "strategy.cold_start": True,
        "strategy.random_every": 6,
        "strategy.near_duplicate": 0.97,
        "augment.labeled_strengths": 0,
        "augment.unlabeled_strengths": 0,
        "model.name": "dinov2_small",
        # These two apply once layers are trained: with model.finetune, or another model.name.
        "train.shift": 0.125,
        "train.flip": True,
    }
    return campal_jax.get_config("default", changes)
