import shutil

import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect


@pytest.fixture
def photos(test_images):
    return sorted(test_images.rglob("*.png"))[:8]


@pytest.fixture
def opened(served, page):
    page.goto(served[1])
    return page


def test_a_batch_is_answered_grouped_saved_and_outlives_a_reload(opened, photos, tmp_path):
    page = opened
    page.set_input_files("#file", photos)
    expect(page.locator("#status")).to_have_text("8 of 8 answered.", timeout=30_000)
    for row in (0, 1):
        page.locator("#list input").nth(row).check()
    page.click("#group")
    expect(page.locator("#status")).to_have_text("9 of 9 answered.")
    page.reload()
    with page.expect_download() as download:
        page.click("#save")
    saved = pd.read_csv(download.value.path())
    assert saved["image"][:8].tolist() == sorted(photo.name for photo in photos)
    assert saved["lesion"].dropna().to_dict() == dict.fromkeys([0, 1, 8], "Lesion 1")
    assert saved["mel"][8] == pytest.approx(saved["mel"][:2].mean())


def test_an_answer_leads_with_malignancy_beside_its_pictures_and_the_models_record(opened, photos):
    page = opened
    page.set_input_files("#file", photos[0])
    expect(page.locator("#result h2")).to_contain_text("Chance of malignancy")
    expect(page.locator("#probabilities tr")).to_have_count(7)
    expect(page.locator("#probabilities .malignant")).to_have_count(3)
    expect(page.locator("#probabilities .answer")).to_contain_text(page.inner_text("#predicted"))
    expect(page.locator("#warning")).to_contain_text("generated pictures")
    expect(page.locator("#trust")).to_contain_text("Melanoma: on validation it found")
    expect(page.locator("#trust")).to_contain_text("not been evaluated")
    for picture in ("photo", "outline"):
        expect(page.locator(f"#{picture}")).to_have_js_property("naturalWidth", 640)
    expect(page.locator("#heatmap")).to_be_hidden()
    page.check("#heat")
    expect(page.locator("#heatmap")).to_be_visible()
    page.click("text=API")
    expect(page.locator("#classes")).to_contain_text("Melanoma")


def test_a_folder_is_read_and_odd_names_stay_text_on_a_phone(opened, photos, tmp_path):
    page = opened
    page.set_viewport_size({"width": 375, "height": 700})
    folder = tmp_path / "=visit"
    (folder / "inner").mkdir(parents=True)
    name = f"<b>,{'x' * 150}.png"
    shutil.copy(photos[0], folder / "inner" / name)
    (folder / "notes.txt").write_text("no photo")
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(folder)], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 100, "y": 200, "data": data})
    expect(page.locator("#status")).to_contain_text("1 of 1 answered. Files in the folder")
    expect(page.locator("#name")).to_have_text(f"=visit/inner/{name}")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    with page.expect_download() as download:
        page.click("#save")
    assert pd.read_csv(download.value.path())["image"][0] == f"'=visit/inner/{name}"


def test_a_reason_replaces_the_diagnosis(opened, tmp_path):
    page = opened
    Image.new("RGB", (300, 300), "white").save(tmp_path / "blank.png")
    (tmp_path / "text.png").write_text("text")
    for name, reason in (("blank.png", "Take it again"), ("text.png", "not a JPEG")):
        page.set_input_files("#file", tmp_path / name)
        expect(page.locator("#warning")).to_contain_text(reason)
        expect(page.locator("#refusal")).to_be_visible()
        expect(page.locator("#result")).to_be_hidden()


def test_a_silent_server_times_out_and_can_be_tried_again(served, page, photos):
    page.clock.install()
    page.goto(served[1])
    page.route("**/predict?*", lambda route: None)
    page.set_input_files("#file", photos[0])
    page.clock.fast_forward(61_000)
    expect(page.locator("#warning")).to_contain_text("silent for 60 seconds")
    page.unroute("**/predict?*")
    page.click("#retry")
    expect(page.locator("#result")).to_be_visible()


def test_an_idle_tab_follows_the_champion(served, opened, photos):
    opened.set_input_files("#file", photos[0])
    expect(opened.locator("#result")).to_be_visible()
    served[0].dermai("promote", "tl-a")
    expect(opened.locator("#version")).to_contain_text("tl-a", timeout=30_000)
    expect(opened.locator("#stale")).to_contain_text("This answer is from attention")
