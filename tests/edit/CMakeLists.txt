gesso_test(edit_requests SOURCES test_requests.c USES gesso_engine gesso_cpu fake_gpu)
gesso_test(edit_sampling SOURCES test_sampling.c USES gesso_sample)
