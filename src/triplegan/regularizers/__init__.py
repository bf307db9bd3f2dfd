"""Semi-supervised losses of the classifier, one per module."""

from triplegan.regularizers.base import Regularizer, StudentOutputs
from triplegan.regularizers.distillation import Distillation
from triplegan.regularizers.entropy import Entropy
from triplegan.regularizers.fixmatch import FixMatch
from triplegan.regularizers.mean_teacher import MeanTeacher
from triplegan.regularizers.none import SupervisedOnly
from triplegan.regularizers.pi import Pi
from triplegan.regularizers.pseudo_label import PseudoLabel
from triplegan.regularizers.vat import VAT

__all__ = [
    "VAT",
    "Distillation",
    "Entropy",
    "FixMatch",
    "MeanTeacher",
    "Pi",
    "PseudoLabel",
    "Regularizer",
    "StudentOutputs",
    "SupervisedOnly",
]
