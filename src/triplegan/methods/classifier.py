from triplegan.game import Method, Phase, Player
from triplegan.regularizers import Regularizer
from triplegan.utils.settings import setting


class ClassifierOnly(Method):
    """The classifier and its regularizer, without adversarial training."""

    name: str = "classifier"
    classifier: Player = setting("The classifier C.")
    regularizer: Regularizer = setting("Semi-supervised loss of C.")

    def phases(self) -> list[Phase]:
        return [Phase("classifier", self.regularizer.build_terms())]
