def test_program_that_ends_while_actors_wait_on_its_queue_prints_nothing(box):
    run = box.script("""
        import xrl

        @xrl.remote_class
        class Producer:
            def run(self, queue):
                while True:
                    queue.put(0)

        xrl.connect()
        queue = xrl.Queue(1)
        running = [producer.run.future(queue) for producer in xrl.spawn(Producer, 2)]
        queue.get()
    """)
    assert run.stderr == ""


def test_program_waits_for_its_pools_tasks(box):
    run = box.script("""
        import time, xrl

        pool = xrl.Pool(1)
        pool.submit(time.sleep, 0.2).add_done_callback(lambda done: print(done.result()))
    """)
    assert run.stdout == "None\n"
