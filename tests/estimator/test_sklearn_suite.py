"""scikit-learn's own tests of LogisticRegression, run on ours. docs/scikit-learn.md has each difference."""

import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from fastsoftmax.estimator.release import RELEASE

# For each reason: the tests that fail for it, and what their failures must say.
DIFFERENCES = {
    "messages are our own": (
        "nan max_iter l1_ratio_non_elasticnet penalty_none lr_penalty_l1ratio_incompatible "
        "passing_params_without_enabling_metadata_routing",
        "Regex pattern did not match",
    ),
    "nothing is deprecated, and penalty='l1' needs no l1_ratio": (
        "penalty_deprecated logisticregressioncv_warns_with_use_legacy_attributes l1_ratio_None_deprecated "
        "logisticregression_warns_with_n_jobs lr_scoring_warns lr_penalty_l1ratio_incompatible "
        "use_legacy_attributes_deprecated C_deprecated Cs_deprecated liblinear_deprecated dual_deprecated "
        "intercept_scaling_deprecated",
        "DID NOT WARN",
    ),
    "one solver takes every problem": (
        "check_solver_option large_sparse_matrix liblinear_with_large_values liblinear_multiclass_raises "
        "newton_cholesky_fallback_to_lbfgs tags",
        "DID NOT (RAISE|WARN)|multi_class=True",
    ),
    "LIBLINEAR's options are refused": (
        "consistency_path liblinear_dual_random_state sample_and_class_weight_equivalence_liblinear "
        "logisticregression_liblinear_sample_weight liblinear_not_stuck",
        "(dual=True|intercept_scaling) is not supported",
    ),
    "float32 stays float32 under LIBLINEAR's name": ("dtype_match", r"dtype\('float32'\) == "),
    "max_iter is at least 1": ("zero_max_iter", "max_iter must be"),
    "iterations are not scikit-learn's": ("warm_start_newton_solver", "Not equal to tolerance"),
    "no callbacks": (
        "logistic_regression_callback_support logistic_regression_callback_fitted_estimator "
        "logistic_regression_callback_support_warning logistic_regression_fit_stopped_by_callback "
        "logistic_regression_callback_max_iter_convergence_warning logistic_regression_callback_metadata "
        "logistic_regression_callbacks_receive_sample_weight "
        "logistic_regression_passing_params_without_enabling_metadata_routing",
        "set_callbacks|DID NOT WARN|unexpected keyword argument 'extra_param'",
    ),
    "they reach into private code": (
        "logistic_cv_multinomial_score logreg_predict_proba_multinomial get_default_scorer",
        "_log_reg_scoring_path|_predict_proba_lr|_get_scorer",
    ),
}
if RELEASE == (1, 10):
    DIFFERENCES |= {
        "the strongest penalty is scored first": ("logistic_cv_mock_scorer", "Obtained: 2.0"),
        "a tol that cannot be checked warns": ("logistic_regressioncv_class_weights", "tol=1e-18"),
    }


def reasons_for(name, message):
    return {
        reason
        for reason, (names, pattern) in DIFFERENCES.items()
        if name.partition("[")[0].removeprefix("test_") in names.split() and re.search(pattern, message)
    }


@pytest.mark.skipif(RELEASE not in [(1, 9), (1, 10)], reason="the list is for scikit-learn 1.9 and 1.10")
def test_every_failure_is_a_documented_difference(tmp_path):
    command = [sys.executable, "-m", "pytest", "-p", "sklearn_suite", "-p", "no:cacheprovider", "--tb=line"]
    command += [
        "-c",
        os.devnull,
        "--junitxml=report.xml",
        "--pyargs",
        "sklearn.linear_model.tests.test_logistic",
    ]
    paths = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": paths}, capture_output=True)
    cases = list(ElementTree.parse(tmp_path / "report.xml").iter("testcase"))
    failures = {
        case.get("name"): each.get("message")
        for case in cases
        for each in case
        if each.tag in ("failure", "error")
    }
    assert {name: message for name, message in failures.items() if not reasons_for(name, message)} == {}
    assert set().union(*map(reasons_for, failures, failures.values())) == set(DIFFERENCES)
    assert sum(not len(case) for case in cases) > 200
