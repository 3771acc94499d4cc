"""Which fits find their start in the span of their rows."""

from fastsoftmax.problem.objective import Penalty
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact import schedule
from fastsoftmax.solvers.exact.schedule import compiled

# Such a fit has FEATURES_PER_ROW or more, and the products of its rows cost under MOST_PASSES.
FEATURES_PER_ROW, MOST_PASSES = 4, 60


def suits(objective: ScaledObjective, penalty: Penalty) -> bool:
    """Other steps are quick enough where a pass is cheap, or the penalty strong."""
    data, rows, (features, _, sparse, *_) = objective.data, objective.rows, objective.layout
    if sparse or not data.in_memory or rows * FEATURES_PER_ROW > features:
        return False
    if penalty.l1 or not penalty.l2 or objective.factors is not None:
        return False
    if objective.pass_work <= compiled.SMALL_PASS_WORK or compiled.is_well_conditioned(objective, penalty.l2):
        return False
    fits = rows * data.X.shape[0] <= schedule.MOST_LISTED**2  # rows of weight 0 take room too
    is_cheap = rows**2 * features < MOST_PASSES * objective.pass_work
    return fits and is_cheap and objective.fits_float32 and not len(objective.far)
