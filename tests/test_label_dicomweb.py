"""MONAI Label on Debian's Orthanc: from its own OHIF in Chromium, and from the Slicer plugin's client."""

import http.client
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import highdicom
import numpy as np
import pydicom
import pytest
import requests
from helpers import data, dice, dicom_errors, program, write_series
from label_servers import Slicer, halves, label_server, listens_on_loopback_alone, orthanc
from playwright.sync_api import expect, sync_playwright

import lungreg
from lungreg.errors import InputError
from lungreg.geometry import Image
from lungreg.io.dicom.seg import write_seg
from lungreg.io.images import read_image
from lungreg.label.dicomweb import Archive, Listed
from lungreg.simulation.nodules import Nodule
from lungreg.simulation.phantom import Phantom

PHANTOM, NODULE = Phantom(3.0), np.array([80.0, -30, -20])
EARLIER, LATER = "1.2.3.41.1", "1.2.3.42.1"
SCOUT, NAMESAKE = "1.2.3.43.1", "1.2.3.44.1"
PATIENCE_MS = 300_000  # the viewer draws without a graphics card
SEGMENTS = """() => {
    const voxels = cornerstone.cache.getVolume("1").getScalarData();
    const { segments } = services.segmentationService.getSegmentation("1");
    const counts = segments.filter(Boolean).map(one => [one.label, voxels.filter(v => v === one.segmentIndex).length]);
    return Object.fromEntries(counts.filter(([, count]) => count));
}"""


def store(archive, paths):
    for path in paths:
        requests.post(f"{archive}/instances", data=path.read_bytes(), timeout=60).raise_for_status()


@pytest.fixture(scope="module")
def phases():
    """Two phases of a real breath, in the order of their series."""
    return [lungreg.read_scan(data(f"popi_4dct/dicom/{phase}")) for phase in ("10", "60")]


@pytest.fixture(scope="module")
def archive(phases, tmp_path_factory):
    """It also holds two visits of another patient, stored from head to foot, with a nodule that grows.

    Between those lie a visit with a scout view alone, and a labelled scan of someone else with the same patient ID.
    """
    folder = tmp_path_factory.mktemp("orthanc")
    lungs = halves(lungreg.segment(phases[0]), 1, 2)
    write_seg(folder / "label.dcm", lungs, {1: "right lung", 2: "left lung"}, phases[0].series, lesions=False)
    with orthanc(folder) as address:
        store(address, [*data("popi_4dct/dicom/10").iterdir(), *data("popi_4dct/dicom/60").iterdir()])
        store(address, [folder / "label.dcm"])
        for uid, date, diameter in ((EARLIER, "20240105", 12), (LATER, "20250105", 20)):
            Nodule(NODULE, diameter).plant(scan := PHANTOM.scan(0))
            downward = Image(scan.voxels[::-1], scan.grid.reordered([0, 1, 2], [0]))
            tags = {"SeriesInstanceUID": uid, "StudyInstanceUID": uid[:-2], "StudyDate": date}
            store(address, write_series(folder / uid, downward, **tags))
        for uid, slices, tags in ((SCOUT, 1, {}), (NAMESAKE, 8, {"PatientBirthDate": "19800101"})):
            tags |= {"SeriesInstanceUID": uid, "StudyInstanceUID": uid[:-2], "StudyDate": "20240601"}
            store(address, write_series(folder / uid, scan.crop([slice(0, slices), *[slice(0, 32)] * 2]), **tags))
        namesake = read_image(folder / NAMESAKE)
        whole = Image(np.ones(namesake.grid.shape, np.uint8), namesake.grid)
        write_seg(folder / "ahead.dcm", whole, {1: "lungs"}, namesake.series)
        ahead = pydicom.dcmread(folder / "ahead.dcm")
        ahead.ContentDate = "20990101"
        ahead.save_as(folder / "ahead.dcm")
        store(address, [folder / "ahead.dcm"])
        yield address


@pytest.fixture(scope="module")
def server(archive):
    with label_server(f"{archive}/dicom-web") as address:
        yield address


@pytest.fixture
def page(tmp_path):
    with sync_playwright() as playwright:
        software_webgl = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=software_webgl)
        page = browser.new_page(viewport={"width": 1200, "height": 760})
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: print("The page failed:", error))
        yield page
        page.screenshot(path=tmp_path / "ohif.png")
        browser.close()


def open_ohif(page, server, study, series):
    page.goto(f"{server}/ohif/monai-label?StudyInstanceUIDs={study}&SeriesInstanceUID={series}")
    page.wait_for_function(
        "() => window.cornerstone?.cache._volumeCache.values().next().value?.volume?.loadStatus.loaded"
    )
    page.locator(".settingsTable button").click()
    page.wait_for_function("() => cornerstone.cache.getVolume('1')")


def run(page, tab, task):
    """The message that the page then shows."""
    selector = page.locator(".modelSelector", has=page.locator(f"option[value={task}]"))
    selector.locator("select").select_option(task)
    with page.expect_response("**/infer/**"):
        selector.get_by_title(f"Run {tab}").click()
    expect(page.locator("#lungreg-message")).to_be_visible(timeout=PATIENCE_MS)
    return page.locator("#lungreg-message").inner_text()


def labels_on(archive, series):
    query = {"Level": "Instance", "Query": {"Modality": "SEG"}}
    ids = requests.post(f"{archive}/tools/find", json=query, timeout=60).json()
    files = (requests.get(f"{archive}/instances/{one}/file", timeout=60).content for one in ids)
    segs = (pydicom.dcmread(io.BytesIO(file)) for file in files)
    return [seg for seg in segs if seg.ReferencedSeriesSequence[0].SeriesInstanceUID == series]


def test_ohif_shows_a_propagated_label_and_saves_it_as_a_seg(archive, server, phases, page):
    scan = phases[1]
    open_ohif(page, server, scan.series.headers[0].StudyInstanceUID, scan.series.uid)
    assert "The verdict is ok" in run(page, "Segmentation", "propagate_label")
    page.wait_for_function(f"() => Object.keys(({SEGMENTS})()).length")
    shown = page.evaluate(SEGMENTS)
    assert list(shown) == ["right lung", "left lung"]

    with page.expect_response("**/datastore/label*") as saving:
        page.get_by_text("Submit Label").click()
    assert saving.value.ok
    (saved,) = labels_on(archive, scan.series.uid)
    assert [one.SegmentLabel for one in saved.SegmentSequence] == list(shown)
    headers = sorted(scan.series.headers, key=lambda header: header.ImagePositionPatient[2])
    masks = highdicom.seg.Segmentation.from_dataset(saved).get_pixels_by_source_instance(
        [header.SOPInstanceUID for header in headers], assert_missing_frames_are_empty=True
    )
    truth = halves(lungreg.segment(scan), 1, 2).standard().voxels
    scores = [dice(masks[..., n] > 0, truth == n + 1) for n in range(2)]
    print("Dice of each lung:", scores)
    assert masks.sum((0, 1, 2)).tolist() == list(shown.values()) and min(scores) > 0.93


def test_ohif_tracks_the_lesion_under_a_click_and_shows_refusals(server, page):
    open_ohif(page, server, LATER[:-2], LATER)
    assert "no earlier series with a label" in run(page, "Segmentation", "propagate_label")
    page.locator("#lungreg-message").click()
    page.locator("label", has_text="SmartEdit").click()
    place = page.evaluate(
        """point => {
            const { activeViewportId } = services.viewportGridService.getState();
            const view = services.cornerstoneViewportService.getCornerstoneViewport(activeViewportId);
            const { focalPoint, position } = view.getCamera(), rise = point[2] - focalPoint[2];
            const raised = ([x, y, z]) => [x, y, z + rise];
            view.setCamera({ focalPoint: raised(focalPoint), position: raised(position) });
            view.render();
            const [x, y] = view.worldToCanvas(point), box = view.element.getBoundingClientRect();
            return [box.left + x, box.top + y];
        }""",
        NODULE.tolist(),
    )
    page.mouse.click(*place)
    page.wait_for_timeout(1000)  # it waits for a second click
    assert "grown" in run(page, "SmartEdit", "track_lesion")
    page.wait_for_function(f"() => Object.keys(({SEGMENTS})()).length")
    assert page.evaluate(SEGMENTS) == {"grown": pytest.approx(np.pi / 6 * 20**3 / 3.0**3, rel=0.2)}

    rename = """([old, name]) => {
        const { segments } = services.segmentationService.getSegmentation("1");
        services.segmentationService.setSegmentLabel("1", segments.find(one => one?.label === old).segmentIndex, name);
    }"""
    page.evaluate(rename, ["lungs", "my own"])
    page.locator("label", has_text="Auto-Segmentation").click()
    assert 'no segment called "lungs"' in run(page, "Segmentation", "lung_segmentation")


def test_slicer_saves_and_propagates_on_the_same_server(archive, server, phases, tmp_path):
    slicer = Slicer(server, tmp_path)
    titles = {title.split()[-1]: title for title in slicer.info["strategies"]["choose_study"]["config"]["study"]}
    slicer.open(titles[EARLIER])
    assert "empty" in slicer.error(slicer.submit)
    assert "no earlier study" in slicer.error(slicer.run, "lesion_change")
    assert "later series" in slicer.error(slicer.run, "lesion_change", moving=titles[LATER])
    slicer.run("lung_segmentation")
    slicer.submit()
    drawn = slicer.segments["Lunge ü"] = slicer.segments.pop("lungs")
    slicer.submit()
    saved = labels_on(archive, EARLIER)
    assert sorted(seg.SegmentSequence[0].SegmentLabel for seg in saved) == ["Lunge ü", "lungs"]
    saved[0].save_as(tmp_path / "saved.dcm")
    assert not dicom_errors(tmp_path / "saved.dcm")
    slicer.open(titles[EARLIER])
    assert slicer.shown() == ["Lunge ü"] and np.array_equal(slicer.segments["Lunge ü"], drawn)
    slicer.open(titles[LATER])
    assert "another patient" in slicer.error(slicer.run, "propagate_label", moving=titles[phases[0].series.uid])
    assert slicer.run("propagate_label")["moving"] == EARLIER and dice(slicer.segments["Lunge ü"], drawn) > 0.98


def test_the_default_is_no_scout_and_no_other_person_of_the_same_id(server, tmp_path):
    slicer = Slicer(server, tmp_path)
    titles = {title.split()[-1]: title for title in slicer.info["strategies"]["choose_study"]["config"]["study"]}
    assert f"{titles[SCOUT]} is a 2D image" in slicer.error(slicer.open, titles[SCOUT])
    slicer.open(titles[LATER])
    assert slicer.run("lesion_change")["moving"] == EARLIER and slicer.shown() == ["grown"]


def test_a_submitted_label_outranks_a_seg_that_is_dated_ahead(server, tmp_path):
    slicer = Slicer(server, tmp_path)
    (title,) = (one for one in slicer.info["strategies"]["choose_study"]["config"]["study"] if one.endswith(NAMESAKE))
    slicer.open(title)
    slicer.segments["stable"] = slicer.segments.pop("lungs")
    slicer.submit()
    slicer.open(title)
    assert slicer.shown() == ["stable"]


@pytest.mark.parametrize(
    ("status", "headers", "error"),
    [(200, {}, InputError), (200, {"Content-Length": "9999999"}, requests.RequestException),
     (302, {"Location": "/elsewhere"}, requests.TooManyRedirects)],
    ids=["files are missing", "it breaks off", "it redirects"],
)  # fmt: skip
def test_half_a_series_is_no_scan(tmp_path, status, headers, error):
    paths, asked = write_series(tmp_path / "ct", Phantom(12.0).scan(0)), []

    class Server(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(status)
            for header in (headers | {"Content-Type": 'multipart/related; boundary="edge"'}).items():
                self.send_header(*header)
            self.end_headers()
            parts = [b"\r\n--edge\r\nContent-Type: application/dicom\r\n\r\n" + path.read_bytes() for path in paths[:3]]
            self.wfile.write(b"".join(parts) + b"\r\n--edge--")

    with HTTPServer(("127.0.0.1", 0), Server) as mock, pytest.raises(error):
        threading.Thread(target=mock.handle_request, daemon=True).start()
        series = Listed("1.2", "1.3", "", "", "", "", 1, "", len(paths), ())
        Archive(f"http://127.0.0.1:{mock.server_port}").download(series, tmp_path)
    assert asked == ["/studies/1.3/series/1.2"]


def test_no_request_reaches_another_address_or_path(archive, server):
    """Orthanc's own `/system` stands for what must stay out of reach."""

    def status(path):
        connection = http.client.HTTPConnection(urlsplit(server).netloc)
        connection.request("GET", path)
        return connection.getresponse().status

    assert requests.get(f"{archive}/system", timeout=60).ok
    for path in ("../system", "studies/../../system", "%2e%2e/system", "studies/%252e%252e", "servers", archive):
        assert status(f"/proxy/dicom/qido/{path}") == 400
    assert status("/datastore/image?image=../../system") == 400
    for named in (f"{archive}/system", "../../system", __file__):
        for image, params in ((named, {}), (LATER, {"moving": named})):
            form = {"params": json.dumps(params)}
            refusal = requests.post(f"{server}/infer/propagate_label", form, params={"image": image}, timeout=60)
            assert refusal.status_code == 400 and "no study" in refusal.text
    found = requests.get(f"{server}/proxy/dicom/qido/studies?StudyDate=20250105", timeout=60).json()
    assert [study["0020000D"]["Value"] for study in found] == [[LATER[:-2]]]
    assert listens_on_loopback_alone(server) and listens_on_loopback_alone(archive)
