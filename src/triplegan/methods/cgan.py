from typing import NamedTuple

import torch
from pydantic import PositiveInt

from triplegan.game import Losses, Method, Phase, Player, Step, Term
from triplegan.losses import Hinge, Objective
from triplegan.utils.settings import setting


class GeneratorLabels(NamedTuple):
    labels: torch.Tensor  # of D's latest update


class ConditionalGAN(Method):
    """Eq. 10: a conditional GAN on the labeled images alone. It has no classifier."""

    name: str = "cgan"
    generator: Player = setting("The class-conditional generator G.")
    discriminator: Player = setting("The discriminator D, which scores image-label pairs.")
    objective: Objective = setting("Adversarial objective.", Hinge())
    batch: PositiveInt = setting("Batch size.", 64)
    d_steps: PositiveInt = setting("Discriminator updates per step.", 1)

    def phases(self) -> list[Phase]:
        d_term = Term(self.compute_discriminator_loss, real=1.0, generated=1.0)
        g_term = Term(self.compute_generator_loss, fool=1.0)
        return [Phase("discriminator", [d_term], repeats=self.d_steps), Phase("generator", [g_term])]

    def compute_discriminator_loss(self, step: Step) -> Losses:
        x, y = step.data.labeled(self.batch)
        step.set_record(GeneratorLabels(y))
        images = torch.cat([step.weak(x), step.generate(y)])
        d_real, d_generated = step.discriminator(images, y.repeat(2)).chunk(2)
        return {
            "real": self.objective.compute_real_loss(d_real).mean(),
            "generated": self.objective.compute_fake_loss(d_generated).mean(),
        }

    def compute_generator_loss(self, step: Step) -> Losses:
        y = step.get_record(GeneratorLabels).labels
        return {"fool": self.objective.compute_generator_loss(step.discriminator(step.generate(y), y)).mean()}
