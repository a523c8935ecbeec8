# metrics.csv is written under every logger.
