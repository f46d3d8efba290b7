import multiprocessing
import threading

import pytest

from howfar.runtime.threads import get_threads, map_threads

torch = pytest.importorskip("torch")
torch_threads = pytest.importorskip("howfar.backends.torch_threads")


def map_on_torch_threads(task, count):
    return torch_threads.call_on_torch_threads(map_threads, task, range(count))


@pytest.mark.skipif(
    not 1 < torch.get_num_threads() <= get_threads() or torch_threads._run_parallel_region is None,
    reason="torch has no usable OpenMP team.",
)
def test_items_run_on_every_thread_of_torch_and_not_on_the_pool():
    barrier = threading.Barrier(torch.get_num_threads(), timeout=60)

    def get_thread_name(_):
        barrier.wait()
        return threading.current_thread().name

    names = map_on_torch_threads(get_thread_name, barrier.parties)
    assert len(set(names)) == barrier.parties
    assert not any(name.startswith("howfar") for name in names)


@pytest.mark.parametrize("error_type", [ValueError, KeyboardInterrupt])
def test_error_of_an_item_reaches_the_caller(error_type):
    def raise_at_five(index):
        if index == 5:
            raise error_type

    with pytest.raises(error_type):
        map_on_torch_threads(raise_at_five, 300)


def assert_items_are_mapped():
    assert map_on_torch_threads(str, 300) == list(map(str, range(300)))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="It needs fork.")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_child_does_not_wait_for_the_threads_of_its_parent():
    assert_items_are_mapped()
    child = multiprocessing.get_context("fork").Process(target=assert_items_are_mapped, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
