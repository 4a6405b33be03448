from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import mil_socp as ms
from mil_socp.support.resources import blas_threads_for
from tests.support import random_model


def threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize("allowed", [1, 2])
def test_small_work_gets_one_thread_and_large_work_what_is_allowed(allowed):
    with threadpool_limits(allowed, "blas"):
        before, during = threads(), []
        ms.CCCP(callback=lambda _: during.append(threads())).run(random_model())
        assert set().union(*during) == {1}
        with blas_threads_for(1e12):
            assert threads() == before
        assert threads() == before


def test_fits_in_threads_leave_the_limit_as_it_was():
    before = threads()
    with ThreadPoolExecutor(3) as pool:
        ends = list(pool.map(lambda _: ms.CCCP().run(random_model()).objective, range(6)))
    assert threads() == before
    assert ends == pytest.approx([ends[0]] * 6)
