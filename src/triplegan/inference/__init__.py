"""A trained model and its uses: prediction, calibration, evaluation, figures and export."""
