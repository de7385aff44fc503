gesso_test(lora_engine SOURCES test_engine.c USES gesso_engine fake_gpu)
