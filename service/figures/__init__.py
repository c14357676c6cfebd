"""The figure of a request. A chart is first worked out as plain data; only `drawing` and `painting` use Matplotlib."""
