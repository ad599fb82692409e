"""optuna-dashboard and TensorBoard, on copies of a run that follow its ledger."""

OPTUNA_PORT = 8080
TENSORBOARD_PORT = 6006
