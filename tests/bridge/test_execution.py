from holeshot.bridge.execution.executor import RestartBackoff
from holeshot.bridge.execution.file_watcher import ChangeDebouncer


def test_backoff_doubles_and_resets_after_5_s():
    backoff = RestartBackoff()
    now_s = 0.0
    delays_s = []
    for _ in range(9):
        delays_s.append(backoff.get_delay_s(now_s))
        now_s += delays_s[-1] + 0.01
    assert delays_s == [0, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5]
    assert backoff.get_delay_s(now_s + 6) == 0


def test_debouncer_reloads_once_when_file_is_stable():
    debouncer = ChangeDebouncer((1, 100))
    versions = [(1, 100), None, None, None, (2, 10), (3, 50), (3, 50), *[(4, 100)] * 5]
    assert [index for index, each in enumerate(versions) if debouncer.should_reload(each)] == [9]
