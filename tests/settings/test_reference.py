import re

from stream_lfm.settings.loading import load_settings
from tests.settings.reference import PAGE, page


def test_the_page_lists_every_setting_as_declared():
    assert PAGE.read_text() == page(), "run `make format`"


def test_the_example_file_is_valid(tmp_path):
    config = tmp_path / "example.toml"
    config.write_text(re.search(r"```toml\n(.*?)```", PAGE.read_text(), re.DOTALL)[1])
    assert load_settings(config).deletion_memory == 90 * 86400
