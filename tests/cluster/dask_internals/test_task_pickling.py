import pickle

from joinshuffle.cluster.dask_internals.task_pickling import pickled


def test_a_class_that_cannot_be_imported_travels_whole():
    class Local:
        answer = 42

    assert pickle.loads(pickled([Local()]))[0].answer == 42
