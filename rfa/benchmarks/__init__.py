"""`rfa bench`: throughput and latency benchmarks, each with its baseline."""
