from sotlab.text.names import Numbering


def test_a_numbered_name_never_meets_one_that_came_with_its_number():
    unique = Numbering().unique
    names = ["a", "a", "a (2)", "a (3)", "a", "b"]
    assert list(map(unique, names)) == ["a", "a (2)", "a (2) (2)", "a (3)", "a (4)", "b"]
