"""The layouts that public data sets are downloaded in, and the flags that choose among their columns and rows."""

import zipfile
from collections import Counter

import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from support import SHARED, Workspace, encoded, needs_shared, picture
from test_source import make, read

from dermai.config import typed_source
from dermai.data.diagnoses import meaning
from dermai.data.images import decode
from dermai.data.sources.dataset import open_dataset
from dermai.data.split import find_groups
from dermai.errors import InputError

PHOTOS = [encoded(picture(seed)) for seed in range(12)]
MASK = encoded(Image.fromarray(np.pad(np.full((10, 10), 255, np.uint8), 10)))
LABELS = ["mel", "nv", "nv", "nv"]


def photos(pattern="p{}.png", numbers=range(4)):
    return {pattern.format(number): PHOTOS[number] for number in numbers}


def table(header, *rows):
    return "\n".join([header, *(f"p{number},{row}" for number, row in enumerate(rows))]).strip()


def labels(folder, **options):
    return [row[0] for row in read(folder, columns=["label"], **options)]


def dataset_of(*sources):
    with open_dataset(sources) as dataset:
        return dataset


@pytest.mark.parametrize(
    "files",
    [
        photos() | {"truth.csv": table("", *LABELS)},
        photos() | {"list.txt": table("", *LABELS).replace(",", " ")},
        photos() | {"t.csv": table("image,MEL,NV,UNK,weight,used", "1,0,0,1,0", "0,1,0,1,1", "0,1,0,1,0", "0,1,0,1,1")},
        photos() | {"t.csv": table("Image Name,Melanoma,Nevus,White", "X,,X", ",X,", ",X,X", ",X,")},
        photos() | {"t.csv": table("image,label", *LABELS), "sample_submission.csv": table("image,target", *"0000")},
        photos() | photos("p{}_segmentation.png", range(4, 8)) | {"t.csv": table("image,label", *LABELS)},
        photos() | {f"p{number}.dcm": "DICM" for number in range(4)} | {"t.csv": table("image,label", *LABELS)},
        photos() | {"t.csv": "lesion_id,MEL,NV\nA,1,0\nB,0,1", "meta.csv": table("isic_id,lesion_id", *"ABBB")},
        photos("A/p{}.png", [0]) | photos("B/p{}.png", [1, 2, 3]) | {"t.csv": "case,label\nA,mel\nB,nv"},
        photos("mel/p{}.png", [0])
        | photos("nv/p{}.png", [1, 2, 3])
        | {"nv/p1_superpixels.png": PHOTOS[9], "nv/q.png": MASK},
        {f"{top}{label}/p{at}.png": PHOTOS[at] for at, label in enumerate(LABELS) for top in ("", "data/")},
        photos("a/p{}.png", [0, 1])
        | photos("b/p{}.png", [2, 3])
        | {"a/t.csv": "image,label\np0,mel\np1,nv", "b/t.csv": "file,dx\np2,nevus\np3,nevus"},
    ],
    ids=lambda files: " ".join(list(files)[-2:]),
)
def test_layouts_give_the_clean_labels(tmp_path, files):
    assert labels(make(tmp_path, files)) == LABELS


def test_rows_of_zeros_are_nevi_only_beside_melanoma_and_keratosis(tmp_path):
    rows = "1,0", "0,1", "0,0", "0,0"
    make(tmp_path, photos() | {"t.csv": table("image_id,melanoma,seborrheic_keratosis", *rows)})
    assert labels(tmp_path) == ["melanoma", "seborrheic_keratosis", "nevus", "nevus"]
    make(tmp_path, {"t.csv": table("image_id,melanoma,bcc", *rows)})
    with pytest.raises(InputError, match="has no label"):
        labels(tmp_path)
    assert labels(tmp_path, map={"": "nv"}) == ["mel", "bcc", "nv", "nv"]


def test_a_column_that_is_mostly_unknown_gives_way_unless_it_is_chosen(tmp_path):
    rows = "melanoma,malignant,1", "nevus,benign,0", "unknown,benign,0", "unknown,benign,0"
    make(tmp_path, photos() | {"t.csv": table("image_name,diagnosis,benign_malignant,target", *rows)})
    assert labels(tmp_path) == ["malignant", "benign", "benign", "benign"]
    assert labels(tmp_path, label_column="diagnosis") == ["mel", "nv"]


def test_exported_copies_are_one_lesion_and_each_part_has_its_table(tmp_path):
    names = {"train/a_jpg.rf.01.png": "1,0", "train/a_jpg.rf.02.png": "1,0", "test/b_jpg.rf.03.png": "0,1"}
    make(tmp_path, dict(zip(names, PHOTOS, strict=False)))
    for part in ("train", "test"):
        rows = [f"{name.split('/')[1]},{row}" for name, row in names.items() if name.startswith(part)]
        make(tmp_path, {f"{part}/_classes.csv": "\n".join(["filename, melanoma, nevus", *rows])})
    expected = [["a", "mel", "train"], ["a", "mel", "train"], ["b_jpg.rf.03", "nv", "test"]]
    assert read(tmp_path, columns=["lesion_id", "label", "part"]) == expected


def test_masks_are_kept_beside_their_photos(tmp_path):
    make(tmp_path, photos("images/p{}.png") | {"masks/p1.png": MASK, "t.csv": table("image,label", *LABELS)})
    assert {name: entry.read() for name, entry in dataset_of(typed_source(tmp_path)).masks.items()} == {"p1": MASK}


FOLDERS = photos("a/p{}.png", [0, 1]) | photos("b/p{}.png", [2, 3])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (photos("images/p{}.png") | {"masks/p0_segmentation.png": MASK}, "no labels"),
        ({f"IL_{number:07d}/p{number}.png": PHOTOS[number] for number in range(4)}, "are no classes"),
        (photos("batch 1/p{}.png", [0, 1]) | photos("batch 2/p{}.png", [2, 3]), "are no classes"),
        (FOLDERS | {"t.csv": table("image,grade,room", "1,a", "2,a", "1,b", "1,b")}, "--label-column 'grade': 1, 2"),
        (FOLDERS | {"labels.json": "{}"}, "labels.json may hold labels"),
        (FOLDERS | {"t.csv": "first,second,label\np0,p1,mel\np2,p3,nv"}, "--image-column 'second': p1, p3"),
        (FOLDERS | {"t.csv": table("image,label", *LABELS), "labels.xlsx": "broken"}, "labels.xlsx"),
    ],
)
def test_an_open_choice_is_asked_and_folders_are_no_fallback(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read(make(tmp_path, files))


def test_the_flags_choose_columns_rows_and_names(tmp_path):
    make(tmp_path, FOLDERS | {"t.csv": "first,second,grade,room\np0,p1,1.0,x\np2,p3,2,y\np1,p0,2,z"})
    chosen = {"image_column": "second", "label_column": "Grade", "map": {"1": "mel", "2": "nv"}}
    assert read(tmp_path, columns=["image_id", "label"], where={"room!": "z"}, **chosen) == [
        ["p1", "mel"],
        ["p3", "nv"],
    ]
    assert labels(tmp_path, where={"room": ["y", "z"]}, **chosen) == ["nv", "nv"]
    assert labels(tmp_path, label_column="folder", image_column="first") == list("aabb")
    for wrong, message in (
        ({"where": {"room": "w"}}, "It holds 'x'"),
        ({"map": {"3": "x"}}, "no image is labelled '3'"),
    ):
        with pytest.raises(InputError, match=message):
            labels(tmp_path, **chosen | wrong)


def test_a_named_table_takes_nothing_from_unrelated_neighbours(tmp_path):
    neighbours = {
        "old.csv": table("image,patient,sex", *["7,male"] * 4),
        "metadata.csv": table("image,lesion,dx", *["L,x"] * 4),
    }
    make(tmp_path, photos("images/p{}.png") | {"t.csv": table("image,label", *LABELS)} | neighbours)
    found = dataset_of(typed_source(tmp_path / "images", tmp_path / "t.csv")).table
    assert (found["lesion_id"].nunique(), "sex" in found) == (4, False)


ISIC = "isic_id,attribution,diagnosis_1,diagnosis_2,diagnosis_3,fitzpatrick_skin_type,image_type"
ISIC_ROWS = (
    "Clinic,Malignant,Malignant melanocytic proliferations (Melanoma),Melanoma in situ,II,dermoscopic",
    '"Dermatology, Clinic",Benign,Benign melanocytic proliferations,Nevus,,dermoscopic',
    "Other,Benign,Benign soft tissue proliferations - Vascular,,,clinical: close-up",
)


def test_an_isic_download_has_classes_of_one_level(tmp_path, capsys):
    make(tmp_path, photos() | {"metadata.csv": table(ISIC, *ISIC_ROWS)})
    expected = [["mel", "Clinic", "II"], ["nv", "Clinic", ""], ["vasc", "Other", ""]]
    assert read(tmp_path, columns=["label", "clinic", "skin_type"]) == expected
    assert "clinical photos among dermoscopic ones, such as p2" in capsys.readouterr().err
    make(tmp_path, {"metadata.csv": table(ISIC, *ISIC_ROWS, "Other,Benign,,,,dermoscopic")})
    assert labels(tmp_path) == ["malignant", "benign", "benign", "benign"]


@pytest.mark.parametrize(
    ("expected", "names"),
    [
        ("mel", "Melanoma in situ|Melanoma Invasive|melanoma (less than 0.76 mm)|acral lentiginous melanoma"),
        ("nv", "Atypical Nevus|Common Nevus|NEV|blue naevus|reed or spitz nevus"),
        ("bkl", "seborrheic_keratosis|Solar lentigo|SEK"),
        ("", "non-melanoma|not melanoma|nevus or melanoma|melanoma?|Epidermal nevus|melanosis|Lentigo NOS|1"),
    ],
)
def test_what_common_names_mean(expected, names):
    assert {name: meaning(name) for name in names.split("|")} == dict.fromkeys(names.split("|"), expected)


def test_sources_join_by_meaning_and_only_public_ids_link_them(tmp_path):
    header = "image,lesion_id,label\n"
    make(
        tmp_path / "one",
        {"1.png": PHOTOS[0], "ISIC_0000001.png": PHOTOS[1], "t.csv": header + "1,L1,mel\nISIC_0000001,L2,nv"},
    )
    rows = "1,L1,Melanoma Invasive\nISIC_0000001,L9,Common Nevus"
    make(tmp_path / "two", {"1.png": PHOTOS[2], "ISIC_0000001.png": PHOTOS[3], "t.csv": header + rows})
    found = dataset_of(typed_source(tmp_path / "one"), typed_source(tmp_path / "two")).table
    assert found["image_id"].tolist() == ["1", "ISIC_0000001", "two/1", "two/ISIC_0000001"]
    assert (found["label"].tolist(), found["source"].tolist()) == (["mel", "nv"] * 2, ["one", "one", "two", "two"])
    assert find_groups(found).tolist() == ["1", "ISIC_0000001", "two/1", "ISIC_0000001"]
    make(tmp_path / "two", {"t.csv": header + "1,L1,1\nISIC_0000001,L9,0"})
    with pytest.raises(InputError, match="--map"):
        dataset_of(typed_source(tmp_path / "one"), typed_source(tmp_path / "two"))


def test_numbered_classes_get_a_word_on_critical_ones_at_once(tmp_path):
    make(tmp_path / "data", photos() | {"t.csv": table("image,target", *"1000")})
    for command in (("check", "data"), ("init", "project", "--data", "data")):
        assert "--map '1=malignant'" in Workspace(tmp_path).dermai(*command).stderr


def test_a_zip_that_python_cannot_unpack_gets_one_message(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name, content in FOLDERS.items():
            archive.writestr(name, content)
            archive.filelist[-1].compress_type = 9
    with pytest.raises(InputError, match=r"^a\.zip is .*Unpack it and give the folder\.$"):
        read(tmp_path / "a.zip")


def test_heic_and_odd_metadata_give_the_picture():
    history, exif = PngImagePlugin.PngInfo(), Image.Exif()
    history.add_itxt("XML:com.adobe.xmp", "edit " * 600_000, zip=True)
    exif[0x0112] = 1
    for content in (
        encoded(picture(0), pnginfo=history),
        encoded(picture(0), icc_profile=b"junk", exif=exif.tobytes()[:-9]),
    ):
        np.testing.assert_array_equal(decode(content), picture(0))
    heic = decode(encoded(picture(0, (128, 96)), "HEIF", quality=95))
    assert np.abs(heic - np.array(picture(0, (128, 96)), int)).mean() < 3


@needs_shared
@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("acral", {"benign": 1557, "malignant": 502}),
        ("isic2017", {"melanoma": 404, "seborrheic_keratosis": 296, "nevus": 1450}),
    ],
)
@pytest.mark.integration
def test_real_downloads_from_other_clinics(name, counts):
    dataset = dataset_of(typed_source(SHARED / name))
    assert Counter(dataset.table["label"]) == counts
    assert len(dataset.masks) == (2150 if name == "isic2017" else 0)


def test_subgroups_ignore_differences_that_people_do_not_see(tmp_path):
    make(tmp_path, photos() | {"t.csv": table("image,label,clinic,age", "a,St Mary,40", "b,St\xa0Mary,\uff14\uff10")})
    assert read(tmp_path, columns=["clinic", "age"]) == [["St Mary", "40"]] * 2
