from joinshuffle.common.equivalence import equivalence_classes


def test_pairs_merge_into_classes_in_a_fixed_order():
    pairs = ["ab", "cd", "xy", "ba", "db", "zz"]
    assert ["".join(members) for members in equivalence_classes(pairs)] == ["xy", "abcd", "z"]
