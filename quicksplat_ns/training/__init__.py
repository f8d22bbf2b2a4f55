"""Training the priors on generated rooms."""

from quicksplat_ns.training.config import TrainingConfig


def train(config: TrainingConfig) -> None:
    """Runs both phases, and leaves `priors.safetensors` in the output folder."""
    # Imported late, so that a command line can describe the config without loading torch.
    from quicksplat_ns.training.phases import Trainer

    Trainer(config).run()
