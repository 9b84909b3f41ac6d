from support import run_script


def test_numpy_is_optional(tmp_path):
    (tmp_path / "numpy.py").write_text("raise ImportError('not installed')")
    source = """
        import random, procpool
        rng, data = random.Random(1), bytearray(1 << 20)
        class Box:
            def get(self, value):
                return value + data, rng.random()
        with procpool.Pool(1) as pool:
            first = pool.submit(Box().get, pool.share(data)).result()
            (second,) = pool.imap(Box().get, [bytes(data)])
        assert first[0] == second[0] == data * 2 and first[1] != second[1]
    """
    run_script(tmp_path, source)
