import io
import json
import shutil
import zipfile

import pandas as pd
import pytest
from support import SHARED, Workspace, encoded, needs_shared, picture

from dermai.config import typed_source
from dermai.data.diagnoses import class_names
from dermai.data.sources.archives import find_images
from dermai.data.sources.dataset import open_dataset
from dermai.data.sources.reading import read_labels
from dermai.data.tables import read_table, write_table
from dermai.errors import InputError, LimitError

ROWS = [["a1", "L1", "mel"], ["a2", "L1", "mel"], ["b", "L2", "nv"], ["c", "L3", "bcc"]]
CSV = "image_id,lesion_id,dx\n" + "".join(",".join(row) + "\n" for row in ROWS)
IMAGES = {f"{row[0]}.png": encoded(picture(index)) for index, row in enumerate(ROWS)}


def make(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def zipped(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def under(prefix):
    return {prefix + name: content for name, content in IMAGES.items()}


def read(source, labels=None, columns=("image_id", "lesion_id", "label"), **options):
    with open_dataset([typed_source(source, labels, **options)]) as dataset:
        return dataset.table[list(columns)].to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        "sep=;\n" + CSV.replace(",", ";"),
        CSV.replace(",", "\t"),
        CSV.replace(",", " , "),
        CSV.replace("image_id,lesion_id,dx", "Image ID,Lesion-ID,DIAGNOSIS").replace(",mel\nb", ",MEL\nb"),
        "Skin study,,\nName,Clinic 4,\n\n" + CSV.replace("\nb,", "\n,,\n\nb,") + ",,\n",
        pd.read_csv(io.StringIO(CSV)).to_csv(),
        CSV.replace("a1", "a1.png").replace("a2", "C:\\photos\\A2.PNG").replace("\nb,", "\nb.jpg,"),
        CSV.replace("mel", "Melanoma").replace("nv", "Melanocytic nevi").replace("bcc", "basal_cell_carcinoma"),
        CSV + "b,L2,nv.\n",
        CSV.replace(",", "\t").encode("utf-16"),
        ("Étude\n" + CSV).encode("cp1252"),
        CSV.replace("image_id", "md5hash").replace("dx", "Befund"),
        "image,lesion_id,NV,MEL,BCC,UNK\na1,L1,0.0,1.0,0.0,0\na2,L1,0.00E+00,1.00E+00,0,0\nb,L2,1,0,0,0\nc,L3,0,0,1,0\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert read(make(tmp_path, IMAGES | {"labels.csv": text})) == ROWS


ONE_HOT = "image,MEL,NV,BCC\na1,1,0,0\na2,1,0,0\nb,0,1,0\nc,0,0,1\n"
GROUPS = "image,lesion_id\na1,L1\na2,L1\nb,L2\nc,L3\n"
DATAVERSE = {"HAM10000_metadata": CSV, "part_1.zip": zipped(IMAGES | {"__MACOSX/._b.png": "x"})}


@pytest.mark.parametrize(
    "files",
    [
        under("HAM10000_images_part_1/")
        | under("ham10000_images_part_1/again/")
        | {"HAM10000_metadata.csv": CSV, "hmnist_8_8_L.csv": "pixel0,label\n1,2\n"},
        DATAVERSE,
        DATAVERSE | {"ISIC2018_Task3_Test_GroundTruth": "image_id,dx\nother,nv\n"},
        under("Input/") | {"Input/LICENSE.txt": "Terms", "truth.csv": ONE_HOT, "groups.csv": GROUPS},
        {f"set/{row[2]}/{row[0]}.png": IMAGES[f"{row[0]}.png"] for row in ROWS} | {"groups.csv": GROUPS},
        IMAGES | {"labels.csv": CSV, ".hidden.png": "x", ".git/b.png": "x", "~$labels.xlsx": "x", "Thumbs.db": "x"},
    ],
    ids=["kaggle", "dataverse", "dataverse with test truth", "challenge", "folder per class", "clutter"],
)
def test_layouts_as_folder_and_as_zip(tmp_path, files):
    assert read(make(tmp_path / "folder", files)) == ROWS
    assert read(make(tmp_path, {"all.zip": zipped(files)}) / "all.zip") == ROWS


def test_lesion_groups_are_found_beside_the_label_file(tmp_path):
    make(tmp_path, under("images/") | {"tables/truth.csv": ONE_HOT, "tables/groups.csv": GROUPS})
    assert read(tmp_path / "images", tmp_path / "tables/truth.csv") == ROWS


def test_excel_with_a_cover_sheet_a_title_and_merged_cells(tmp_path):
    with pd.ExcelWriter(make(tmp_path, IMAGES) / "labels.xlsx") as writer:
        pd.DataFrame([["About this file"]]).to_excel(writer, sheet_name="Cover")
        pd.read_csv(io.StringIO(CSV)).to_excel(writer, sheet_name="Labels", startrow=3)
        writer.sheets["Labels"].merge_cells("C5:C6")
    assert read(tmp_path) == ROWS


def test_folders_give_the_split_and_tell_equal_names_apart(tmp_path):
    names = ["train/Benign/1.png", "train/malignant/1.png", "test/Benign/2.png", "val/benign/3.png"]
    make(tmp_path, dict(zip(names, IMAGES.values(), strict=True)))
    assert read(tmp_path, columns=("image_id", "label", "part")) == [
        ["2", "Benign", "test"],
        ["3", "Benign", "train"],
        [names[0], "Benign", "train"],
        [names[1], "malignant", "train"],
    ]


def test_images_with_a_wrong_or_no_extension_are_not_passed_over(tmp_path):
    kinds = {"a/one": "JPEG", "a/two.dat": "BMP", "b/three.jpg": "WEBP", "b/four.bak": "WEBP", "b/five.txt": "TIFF"}
    make(tmp_path, {name: encoded(picture(len(name) + ord(name[3])), kind) for name, kind in kinds.items()})
    make(tmp_path, {"b/notes.txt": "BM and other remarks"})
    assert len(read(tmp_path)) == len(find_images([tmp_path])) == 5


def test_two_levels_that_could_be_the_class_are_refused(tmp_path):
    names = ["batch1/mel/a.png", "batch1/nv/b.png", "batch2/mel/c.png", "batch2/nv/d.png"]
    with pytest.raises(InputError, match="either level"):
        read(make(tmp_path, dict(zip(names, IMAGES.values(), strict=True))))


@pytest.mark.parametrize(("lesions", "expected"), [("1112", ["a/1", "b/1", "c/1", "d/2"]), ("1123", list("1123"))])
def test_lesions_may_be_numbered_within_each_patient(tmp_path, lesions, expected):
    table = pd.DataFrame({"image": list(IMAGES), "label": "x", "patient": list("abcd"), "lesion": list(lesions)})
    assert [row[1] for row in read(make(tmp_path, IMAGES | {"labels.csv": table.to_csv()}))] == expected


def test_every_fault_is_listed_at_once(tmp_path):
    files = IMAGES | {
        "b.png": IMAGES["b.png"][:200],
        "d.png": "text",
        "e.png": IMAGES["c.png"],
        "f.png": IMAGES["a1.png"],
    }
    make(tmp_path, files | {"labels.csv": CSV + "d,L4,nv\ne,L5,nv\nf,L6,\ng,L7,nv\n"})
    message = Workspace(tmp_path).dermai("check", ".", code=2).stderr
    for part in (
        "b.png: the image is cut off",
        "d.png: not a JPEG",
        "two labels",
        "f has no label",
        "line 9: there is no image g",
    ):
        assert part in message


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"labels.csv": CSV, "other.csv": CSV.replace("bcc", "nv")}, "--labels"),
        ({"labels.csv": "image,label,class\na1,x,1\na2,x,2\n"}, "could be the label"),
        ({"labels.csv": ONE_HOT.replace("b,0,1", "b,1,1")}, "line 4"),
        ({"labels.csv": ONE_HOT.replace("b,0,1", "b,0.4,0.6")}, "line 4"),
        ({"labels.csv": CSV.replace("L2,nv", "L2,nevus, dysplastic")}, "line 4 has more cells"),
        ({"labels.csv": CSV, "more/b.png": IMAGES["c.png"]}, "which differ"),
        ({"labels.csv": "image,label,split\nb,x,train\nc,y,later\n"}, "'later'"),
        ({"labels.csv": "image,label\n"}, "no rows"),
        ({}, "no labels"),
    ],
)
def test_ambiguous_input_names_its_cause(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read(make(tmp_path, IMAGES | files))


def test_kaggle_folders_are_not_taken_for_classes(tmp_path):
    with pytest.raises(InputError, match="no labels"):
        read(make(tmp_path, under("HAM10000_images_part_1/") | under("HAM10000_images_part_2/")))


def test_unlabelled_images_are_mentioned(tmp_path, capsys):
    assert read(make(tmp_path, IMAGES | {"labels.csv": CSV, "extra.png": encoded(picture(9))})) == ROWS
    assert "extra.png" in capsys.readouterr().err


def test_a_zip_writes_nothing_and_a_bomb_is_refused(tmp_path):
    make(tmp_path / "in", {"a.zip": zipped(under("../../") | {"/labels.csv": CSV})})
    assert read(tmp_path / "in/a.zip") == ROWS
    assert [path.name for path in tmp_path.rglob("*")] == ["in", "a.zip"]
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w") as archive:
        archive.writestr("a.png", "x")
        archive.filelist[0].file_size = 2**31
    with pytest.raises(LimitError):
        read(tmp_path / "bomb.zip")


def test_actinic_keratosis_and_carcinoma_merge_only_in_ham10000():
    labels = ["Solar or actinic keratosis", "Squamous cell carcinoma, NOS"]
    assert list(class_names(labels, ham10000=True).values()) == ["akiec", "akiec"]
    assert list(class_names(labels, ham10000=False).values()) == ["ak", "scc"]


def test_signs_keep_classes_apart():
    labels = ["melanoma+", "melanoma-", "Melanoma?", "melanoma"]
    assert list(class_names(labels, ham10000=False).values()) == labels


def test_full_diagnosis_names_get_their_codes():
    names = {
        "Actinic keratoses and intraepithelial carcinoma / Bowen's disease": "akiec",
        "Benign keratosis-like lesions (bkl)": "bkl",
        "Benign soft tissue proliferations - Vascular": "vasc",
        "Melanoma, NOS": "mel",
    }
    assert class_names(list(names), ham10000=False) == names


def test_our_tables_keep_text_and_hold_no_formula(tmp_path):
    cells = ["=1+1", "'=x", "-a", "@b", "NA", "007", "", 'a,\n"b']
    write_table(tmp_path / "t.csv", pd.DataFrame({"+head": cells, "n": -1}))
    assert read_table(tmp_path / "t.csv", n=int).to_dict("list") == {"+head": cells, "n": [-1] * 8}
    assert (tmp_path / "t.csv").read_text().startswith("'+head,n\n'=1+1,-1\n''=x,-1\n'-a,-1\n'@b,-1\n")


@needs_shared
@pytest.mark.parametrize(
    "name",
    ["dataverse/HAM10000_metadata", "isic2018/ISIC2018_Task3_Training_GroundTruth.csv", "isic_archive/metadata.csv"],
)
def test_real_label_files_agree_with_kaggle(name):
    rows = [
        row.values for row in read_labels([typed_source(SHARED / "ham10000", SHARED / "label_files" / name)], None).rows
    ]
    table = pd.DataFrame(rows).set_index("image_id").sort_index()
    expected = pd.read_csv(SHARED / "ham10000/HAM10000_metadata.csv", index_col="image_id").sort_index()
    assert table["label"].to_dict() == expected["dx"].to_dict()
    assert (pd.factorize(table["lesion_id"])[0] == pd.factorize(expected["lesion_id"])[0]).all()


@needs_shared
def test_check_counts_real_images(tmp_path):
    path = SHARED / "ham10000/HAM10000_metadata.csv"
    shutil.copytree(SHARED / "originals", tmp_path / "images", copy_function=shutil.copyfile)
    table = pd.read_csv(path)
    table[table["image_id"].isin([item.stem for item in (SHARED / "originals").iterdir()])].to_csv(
        tmp_path / "labels.csv"
    )
    found = json.loads(Workspace(tmp_path).dermai("check", "images", "--labels", "labels.csv", "--json").stdout)
    assert (found["images"], found["classes"]) == (28, dict.fromkeys(sorted(set(table["dx"])), 4))
