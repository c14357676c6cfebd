"""Update rules, the self-tuning method, the driver, the history and the verdict."""
