from concurrent.futures import ThreadPoolExecutor, wait

import h5py

from rainmap.core.hdf5 import HDF5_LOCK


def test_no_other_thread_is_in_h5py_while_the_lock_is_held(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file, ThreadPoolExecutor(1) as other:
        with HDF5_LOCK:
            call = other.submit(file.create_group, "g")
            assert not wait([call], timeout=0.2).done
        assert call.result().name == "/g"
