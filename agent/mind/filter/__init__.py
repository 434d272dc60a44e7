"""The Python interface of the kernel. No other package imports `agent.mind.kernel`."""
