import os
from concurrent.futures import ThreadPoolExecutor

from xrl.remote.system.blob_memory import seal
from xrl.remote.system.memory import Descriptor


def test_ref_that_arrives_as_its_last_copy_is_being_closed_stays_open():
    """In a job, one thread can read a call while another finishes the call before."""
    blob = seal([b"shared"], b"")

    def receive_and_drop(_):
        for _ in range(5000):
            held = Descriptor.adopt(os.dup(blob.fd))
            assert os.path.sameopenfile(held.fd, blob.fd)
            del held

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(receive_and_drop, range(3)))
