"""The working sets and the models of proximal Newton."""

import math

from fastsoftmax.data import scales
from fastsoftmax.kernels.fitting.column_model import Transposed
from fastsoftmax.kernels.fitting.lasso import LassoPlan
from fastsoftmax.kernels.fitting.working_set import Admission
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact import plan

# A working set may double at each step. Screening looks further ahead, for it must last a whole fit.
STEPPING, SCREENING = Admission(0.95, 32, 1.0), Admission(0.75, 48, 1.5)
# Screened columns are copied if they are at most SCREENED_SHARE of all, and have at most MOST_COPIED values.
SCREENED_SHARE, MOST_COPIED = 0.25, 1 << 22
# The most parameters of a matrix, which then takes at most 160 MiB with its Gram matrices and its factor. On
# sparse rows, a lasso goes by columns beyond MOST_SPARSE_MATRIX.
MOST_MATRIX, MOST_SPARSE_MATRIX = 2048, 128
# The working set's columns may have this many values, or as many as X stores. Each takes 12 bytes.
MOST_LISTED_VALUES = 1 << 25
# Steps on a matrix aim at this many tol. The last digits are cheap there, and spare the certificate a pass.
MATRIX_AIM = 0.3


def aim(objective: ScaledObjective) -> float:
    """The gap at which steps may end, in tol."""
    return plan.BOUNDED if objective.layout.sparse else MATRIX_AIM


def lasso_plan(objective: ScaledObjective, grouped: bool) -> LassoPlan:
    """For a matrix alone. `allowed` and `X` are still to be filled in."""
    layout, block = objective.layout, objective.data.first_block()
    screened = 0 if layout.sparse else min(SCREENED_SHARE * layout.features, MOST_COPIED / block.X.shape[0])
    stepping, most_matrix, stored = STEPPING, MOST_MATRIX, objective.rows * objective.stored_per_row + 1
    if plan.goes_by_columns(objective, grouped):
        stepping = STEPPING._replace(least=max(int(math.sqrt(stored)), STEPPING.least))
        most_matrix = MOST_SPARSE_MATRIX if layout.classes <= plan.MOST_PAIRED_CLASSES else 0
    return LassoPlan(
        allowed=0.0,
        stepping=stepping,
        screening=SCREENING,
        most_screened=int(screened),
        most_matrix=most_matrix,
        importance=scales.row_lengths(
            block, block.rows.order, plan.leverage_metric(objective), objective.dtype
        ),
        X=Transposed(None, None, None),
        most_listed=max(MOST_LISTED_VALUES, int(stored)),
    )
