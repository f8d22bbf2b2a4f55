"""Training the priors, on generated rooms or on ScanNet++."""

from quicksplat_ns.training.config import TrainingConfig


def train(config: TrainingConfig) -> None:
    """Runs every phase, and leaves `priors.safetensors` in the output folder."""
    # Imported late, so that a command line can describe the config without loading torch.
    from quicksplat_ns.training.trainer import Trainer, joined

    with joined():
        Trainer(config).run()
