"""What a run prints. Its log file gets everything."""

import logging
import re

from mmengine.logging import MMLogger

# The machine, the config, the hooks, a line for each parameter, and notes that ask for nothing.
FOR_THE_FILE = re.compile(
    r"\s*(-+\nSystem environment|Config:|Hooks will be executed|paramwise_options|Exp name"
    r"|Distributed training is not used|\"FileClient\"|\"HardDiskBackend\"|The prefix is not set"
    r"|Name of parameter|\S+ is skipped since its requires_grad)"
)


def shorten_console(logger: MMLogger) -> None:
    for handler in logger.handlers:
        if not isinstance(handler, logging.FileHandler):
            handler.addFilter(lambda record: not FOR_THE_FILE.match(str(record.msg)))
