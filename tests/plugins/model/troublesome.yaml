_target_: troublesome.Troublesome
trouble: none
