# @package _global_
cluster: local
