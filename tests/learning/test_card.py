from petac.learning.card import credits_of


def test_a_manifest_with_a_short_row_or_another_encoding_still_gives_its_credits(tmp_path):
    rows = "dataset,licence,file\nHeads,MIT,a.nii.gz\nA note\nUniversit\xe4t,CC0,b.nii.gz\n"
    (tmp_path / "manifest.csv").write_text(rows, "latin-1")
    assert credits_of(tmp_path) == ["Heads (MIT)", "Universit\ufffdt (CC0)"]
