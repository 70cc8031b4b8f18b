MAIN = """
    import multiprocessing, subprocess, sys
    import helper

    def report():
        for _ in "a":
            print(__name__, helper.is_rewritten(), "__devlint__" in report.__code__.co_names, flush=True)

    if __name__ == "__main__":
        report()
        if sys.argv[1:]:
            raise ValueError(__file__)
        child = subprocess.run([sys.executable, "main.py", "child"], stderr=subprocess.PIPE, text=True)
        print(child.returncode, child.stderr.splitlines()[-1].endswith("main.py"), flush=True)
        spawned = multiprocessing.get_context("spawn").Process(target=report)
        spawned.start()
        spawned.join()
"""
HELPER = """
    def is_rewritten():
        for _ in "a":
            return "__devlint__" in is_rewritten.__code__.co_names
"""


def test_every_way_of_starting_a_file_is_rewritten_and_none_is_cached(python):
    files = {"main.py": MAIN, "helper.py": HELPER}
    plain = ["-c", "import helper; print(helper.is_rewritten())"]
    assert python(*plain, files=files).stdout == "False\n"
    done = python("-m", "devlint", "rehearse", "main.py")
    assert done.stdout.splitlines()[:4] == [
        "__main__ True True",
        "__main__ True True",
        "1 True",
        "__mp_main__ True True",
    ]
    assert python(*plain).stdout == "False\n"
