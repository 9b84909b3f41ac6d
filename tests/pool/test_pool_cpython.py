"""CPython's own executor tests, run on `Pool` where the interpreter ships them."""

import pytest
from support import run_script

from procpool import Pool

try:
    from test.test_concurrent_futures import executor, test_init, util
    from test.test_concurrent_futures import test_as_completed as as_completed
    from test.test_concurrent_futures import test_shutdown as shutdown
    from test.test_concurrent_futures import test_wait as wait
except ImportError:

    @pytest.mark.skip(reason="this interpreter ships without test.test_concurrent_futures")
    def test_cpythons_suite(): ...

else:
    InitializerMixin = test_init.InitializerMixin
    del test_init

    class OnPool(util.ProcessPoolSpawnMixin):
        executor_type = Pool

    class TestExecutor(OnPool, executor.ExecutorTest, util.BaseTestCase):
        pass

    class TestWait(OnPool, wait.WaitTests, util.BaseTestCase):
        pass

    class TestAsCompleted(OnPool, as_completed.AsCompletedTests, util.BaseTestCase):
        pass

    class TestInitializer(InitializerMixin, OnPool, util.BaseTestCase):
        pass

    class TestShutdown(OnPool, shutdown.ExecutorShutdownTest, util.BaseTestCase):
        # These import the executor from concurrent.futures by name. Ours are below.
        test_interpreter_shutdown = None
        test_submit_after_interpreter_shutdown = None
        test_hang_gh83386 = None


@pytest.mark.parametrize("ending", ["", "pool.shutdown(wait=False)"])
def test_a_script_that_ends_still_finishes_its_jobs(tmp_path, ending):
    source = f"""
        import time, procpool
        pool = procpool.Pool(3)
        pool.submit(lambda: time.sleep(0.3) or print("finished"))
        {ending}
    """
    done = run_script(tmp_path, source)
    assert (done.stdout, done.stderr) == ("finished\n", "")


def test_submit_after_the_interpreter_has_shut_down_is_refused(tmp_path):
    source = """
        import atexit

        @atexit.register
        def last():
            try:
                pool.submit(int)
            except RuntimeError as error:
                print(error)

        import procpool
        pool = procpool.Pool(1)
        pool.submit(int).result()
    """
    assert "cannot schedule new futures" in run_script(tmp_path, source).stdout
