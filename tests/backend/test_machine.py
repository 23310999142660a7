"""The description of a machine, by which results files are kept apart."""

from arraypca._backend.machine import processor_in


def test_generations_with_one_name_are_told_apart():
    cpuinfo = "processor\t: 0\nmodel name\t: AMD EPYC\nflags\t\t: sse2 avx2"
    assert processor_in(cpuinfo) == "AMD EPYC"
    assert processor_in(cpuinfo + " avx512f avx512bw") == "AMD EPYC with AVX-512"
    assert processor_in("processor\t: 0\nFeatures\t: fp asimd") is None
