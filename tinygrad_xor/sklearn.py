"""scikit-learn estimators that train with `fit`'s loop. They need the `sklearn` extra."""

import contextlib
import copy
import math
import numbers
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.model_selection import train_test_split
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from . import nn, optim
from .autograd import Tensor, as_tensor
from .errors import ArgumentError, ShapeError, UnsupportedError, whole_number
from .functional.functions import log_softmax
from .functional.losses import cross_entropy, mse_loss
from .functional.random import manual_seed, preserved_random_state
from .functional.state import load_state, snapshot
from .training.data import predict
from .training.loop import Training, check_not_negative
from .training.steps import Steps

_ACTIVATIONS = {
    "relu": nn.ReLU, "tanh": nn.Tanh, "logistic": nn.Sigmoid, "gelu": nn.GELU, "identity": None,
}  # fmt: skip
_AUTO_BATCH, _AUTO_MULTIPLE = 200, 16

# On small data a trace takes longer than the training, so a search passes its traced steps from one
# fit to the next. A fit takes them out while it uses them, which keeps threads apart.
_IDLE: dict[Any, _Trainer] = {}
_MAX_IDLE, _MAX_IDLE_SIZE = 32, 2**18  # how many, and the numbers in one's data and weights


class _Trainer:
    """A module with its optimizer and step. Whatever a search varies in them is state."""

    def __init__(
        self,
        module: nn.Module,
        row_losses: Callable[[Tensor, Tensor], Tensor],
        outputs: int,
        solver: str,
        momentum: float,
        x: np.ndarray,
        y: np.ndarray,
    ) -> None:
        parameters = module.parameters()
        matrices = [p for p in parameters if np.ndim(p) > 1]
        self.penalty = penalty = Tensor(0.0, dtype=matrices[0].dtype if matrices else None)

        def loss_fn(prediction: Tensor, rows: Tensor) -> Tensor:
            prediction = prediction[:, None] if prediction.ndim == 1 else prediction
            if prediction.shape != (len(rows), outputs):
                raise ShapeError(
                    f"For {len(rows)} rows the module must return shape {(len(rows), outputs)}, "
                    f"not {prediction.shape}. Use the second argument of build for its width."
                )
            loss = (row_losses(prediction, rows[:, :-1]) * rows[:, -1]).mean()
            return loss + penalty * sum((w * w).sum() for w in matrices)

        if solver == "adam":
            optimizer: optim.Optimizer = optim.Adam(parameters)
        else:
            optimizer = optim.SGD(parameters, momentum=momentum, nesterov=bool(momentum))
        self.steps = Steps(module, loss_fn, optimizer, x, y)
        self._start = snapshot(optimizer.named_state())
        self.size = x.size + y.size + sum(map(np.size, parameters))

    def restart(self, x: np.ndarray, y: np.ndarray) -> None:
        """Make an MLP's trainer as good as new, for other data of the same shape."""
        for layer in (layer for layer in self.steps.model if isinstance(layer, nn.Linear)):
            bound = math.sqrt(6 / sum(layer.weight.shape))  # Xavier's, for the bias as well
            for parameter in layer.weight, layer.bias:
                nn.init.uniform_(parameter, -bound, bound)
        load_state(self.steps.optimizer.named_state(), self._start)
        self.steps.x.assign(x)
        self.steps.y.assign(y)

    def result(self) -> nn.Module:
        """A copy in float64, so that not even rounding ties a prediction to the rows beside it."""
        return copy.deepcopy(self.steps.model).astype(np.float64).eval()


def _seed(random_state: Any) -> int:
    """Unlike in scikit-learn, None takes fresh entropy, and not NumPy's global generator."""
    source = np.random.RandomState() if random_state is None else check_random_state(random_state)
    return int(source.randint(2**31))


def _filled(x: np.ndarray, y: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The data with rows repeated up to `rows`, and a column of weights in `y` that undoes that.

    Batches are then all whole, and folds that differ by a few rows run the same native code.
    """
    picks = np.concatenate(
        [np.arange(len(x)), np.linspace(0, len(x) - 1, rows - len(x), dtype=int)]
    )
    weights = rows / len(x) / np.bincount(picks)
    return x[picks], np.column_stack([y, weights])[picks]


class _Network(BaseEstimator):
    _row_losses: Any  # a function of (prediction, target) that gives one loss for each row

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        build: Callable[[int, int], nn.Module] | None = None,
        solver: str = "adam",
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate_init: float = 1e-3,
        momentum: float = 0.9,
        max_iter: int = 200,
        shuffle: bool = True,
        tol: float = 1e-4,
        n_iter_no_change: int = 10,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        random_state: Any = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.build = build
        self.solver = solver
        self.alpha = alpha
        self.batch_size = batch_size
        self.learning_rate_init = learning_rate_init
        self.momentum = momentum
        self.max_iter = max_iter
        self.shuffle = shuffle
        self.tol = tol
        self.n_iter_no_change = n_iter_no_change
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.random_state = random_state

    def _check_parameters(self) -> None:
        for name, choices in ("activation", list(_ACTIVATIONS)), ("solver", ["adam", "sgd"]):
            if getattr(self, name) not in choices:
                raise ArgumentError(f"{name} is one of {choices}, not {getattr(self, name)!r}.")
        for name in "alpha", "learning_rate_init", "momentum", "tol":
            check_not_negative(getattr(self, name), name)
        for name in "max_iter", "n_iter_no_change":
            whole_number(getattr(self, name), name)
        fraction = self.validation_fraction
        if not (isinstance(fraction, numbers.Real) and 0 < float(fraction) < 1):
            raise ArgumentError(f"validation_fraction must be between 0 and 1, not {fraction!r}.")

    def _widths(self) -> list[int]:
        widths = self.hidden_layer_sizes
        if callable(widths):
            raise UnsupportedError("Pass a function that builds the network as build=function.")
        widths = widths if np.iterable(widths) else [widths]
        return [whole_number(width, "Each of hidden_layer_sizes") for width in widths]

    def _module(self, inputs: int, outputs: int) -> nn.Module:
        if self.build is None:
            sizes = [inputs, *self._widths(), outputs]
            with preserved_random_state():  # a fit that builds no module must draw the same weights
                return nn.MLP(sizes, _ACTIVATIONS[self.activation], dtype=np.float32)
        is_function = callable(self.build) and not isinstance(self.build, nn.Module)
        if not is_function or not isinstance(built := self.build(inputs, outputs), nn.Module):
            raise UnsupportedError(
                "build is a function of (n_features, n_outputs) that returns a new Module, "
                f"unlike {self.build!r:.60}."
            )
        return built

    def _batch(self, rows: int) -> int:
        size = (
            _AUTO_BATCH
            if self.batch_size == "auto"
            else whole_number(self.batch_size, "batch_size")
        )
        even = rows / math.ceil(rows / size)
        return min(size, math.ceil(even / _AUTO_MULTIPLE) * _AUTO_MULTIPLE)

    def _validated(self, X: Any, *y: Any, **checks: Any) -> Any:
        is_training = bool(y)
        floats = np.float32 if is_training else np.float64
        dtype = floats if self.build is None else "numeric"  # a built module may want indices
        return validate_data(self, X, *y, reset=is_training, dtype=dtype, **checks)

    def _train(self, x: np.ndarray, y: np.ndarray, outputs: int, strata: Any = None) -> None:
        self._check_parameters()
        seed, validation = _seed(self.random_state), None
        if self.early_stopping:
            x, x_held, y, y_held = train_test_split(
                x, y, test_size=self.validation_fraction, random_state=seed, stratify=strata
            )
            validation = _filled(x_held, y_held, len(x_held))
        batch = self._batch(len(x))
        x, y = _filled(x, y, math.ceil(len(x) / batch) * batch)
        with preserved_random_state():
            manual_seed(seed)
            with self._trainer(x, y, outputs) as trainer:
                trainer.steps.optimizer.lr = self.learning_rate_init
                trainer.penalty.assign(self.alpha / (2 * batch))
                run = Training(trainer.steps, batch, bool(self.shuffle), validation=validation)
                run.stop_early(self.n_iter_no_change + 1, self.tol)
                self.history_ = run.train(self.max_iter)
                self.module_ = trainer.steps.model.eval() if self.build else trainer.result()
                self._takes_floats = trainer.steps.x.dtype.kind == "f"
        self.n_iter_, self.loss_curve_ = self.history_.epochs, self.history_.loss.tolist()
        self.loss_ = self.loss_curve_[-1]

    @contextlib.contextmanager
    def _trainer(self, x: np.ndarray, y: np.ndarray, outputs: int) -> Iterator[_Trainer]:
        settings = self._row_losses, outputs, self.solver, self.momentum
        if self.build:
            yield _Trainer(self._module(x.shape[1], outputs), *settings, x, y)
            return
        key = (*settings, *self._widths(), self.activation, x.shape, y.shape)
        trainer = _IDLE.pop(key, None) or _Trainer(
            self._module(x.shape[1], outputs), *settings, x, y
        )
        trainer.restart(x, y)
        yield trainer
        if trainer.size <= _MAX_IDLE_SIZE:
            _IDLE[key] = trainer
        for oldest in list(_IDLE)[:-_MAX_IDLE]:
            _IDLE.pop(oldest, None)

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "module_")
        module, x = self.module_, Tensor(self._validated(X))
        if self._takes_floats:
            x = x.astype(as_tensor(module.parameters()[0]).dtype)
        return predict(module, x).numpy().reshape(len(x), -1).astype(np.float64)


class NeuralClassifier(ClassifierMixin, _Network):
    """A network trained on cross-entropy. The parameters are named as in `MLPClassifier`.

    `build(n_features, n_classes)`, if given, makes the Module, which must return logits.

    >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "differ", "differ", "same"]
    >>> NeuralClassifier((16,), learning_rate_init=0.05, random_state=0).fit(x, y).predict(x)
    array(['same', 'differ', 'differ', 'same'], dtype='<U6')
    """

    @staticmethod
    def _row_losses(logits: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(logits, labels[:, 0], reduction="none")

    def fit(self, X: Any, y: Any) -> Self:
        X, y = self._validated(X, y)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        self._train(X, labels, len(classes), strata=labels)
        self.classes_ = classes
        return self

    def predict_log_proba(self, X: Any) -> np.ndarray:
        return log_softmax(self._outputs(X)).numpy()

    def predict_proba(self, X: Any) -> np.ndarray:
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        best = self._outputs(X).argmax(axis=1)
        return self.classes_[best]


class NeuralRegressor(MultiOutputMixin, RegressorMixin, _Network):
    """A network trained on squared error. The parameters are named as in `MLPRegressor`.

    It learns standardised targets, so their scale does not matter. `build(n_features, n_targets)`,
    if given, makes the Module.

    >>> x = np.linspace(-1, 1, 50)[:, None]
    >>> y = 1000 * x[:, 0] ** 2
    >>> NeuralRegressor(learning_rate_init=0.02, random_state=0).fit(x, y).score(x, y) > 0.99
    True
    """

    @staticmethod
    def _row_losses(prediction: Tensor, target: Tensor) -> Tensor:
        return mse_loss(prediction, target, reduction="none").mean(axis=1) / 2

    def fit(self, X: Any, y: Any) -> Self:
        X, y = self._validated(X, y, multi_output=True, y_numeric=True)
        y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        mean, scale = y.mean(axis=0), y.std(axis=0)
        self._train(X, (y - mean) / np.where(scale > 0, scale, 1), mean.size)
        self.target_mean_, self.target_scale_ = mean, scale
        return self

    def predict(self, X: Any) -> np.ndarray:
        outputs = self._outputs(X).reshape(-1, *self.target_mean_.shape)
        return outputs * self.target_scale_ + self.target_mean_
