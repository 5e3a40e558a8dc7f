package children

import (
	"math"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const storedRecord = `{"v":1,"uid":"c1","requestedAt":"2030-01-02T03:04:05.5Z","deleteAt":"2030-01-02T03:14:05.5Z"}`

var requestedAt = time.Date(2030, 1, 2, 4, 4, 5, 5e8, time.FixedZone("", 3600))

func TestTheStoredFormIsPinned(t *testing.T) {
	child := &metav1.ObjectMeta{UID: "c1", ResourceVersion: "7", Finalizers: []string{"a.dev/x", "example.dev/pod", "b.dev/y"}}
	for _, test := range []struct {
		edit edit
		want string
	}{
		{edit{record: newRecord("c1", requestedAt, 10*time.Minute)},
			`"annotations":{"example.dev/pod":"` + strings.ReplaceAll(storedRecord, `"`, `\"`) + `"}`},
		{edit{label: labelDone, release: true}, `"labels":{"example.dev/pod":"done"},"finalizers":["a.dev/x","b.dev/y"]`},
		{edit{label: labelActive, dropRecord: true}, `"labels":{"example.dev/pod":"active"},"annotations":{"example.dev/pod":null}`},
	} {
		got, err := Config{Name: "example.dev/pod"}.patchFor(child, test.edit)
		if want := `{"metadata":{"uid":"c1","resourceVersion":"7",` + test.want + `}}`; err != nil || string(got) != want {
			t.Errorf("got  %s, %v\nwant %s", got, err, want)
		}
	}
	r, err := parseRecord(storedRecord, "c1")
	if err != nil || !r.DeleteAt.Equal(requestedAt.Add(10*time.Minute)) {
		t.Errorf("the stored form is read as %+v, %v", r, err)
	}
}

func altered(old, replacement string) string {
	return strings.Replace(storedRecord, old, replacement, 1)
}

// malformedRecords maps a text to a part of the error that it must give.
var malformedRecords = map[string]string{
	"":                                "cannot be read",
	"tomorrow":                        "cannot be read",
	"null":                            "version is 0",
	"[]":                              "cannot be read",
	storedRecord + "x":                "cannot be read",
	altered(`"v":1`, `"v":2,"new":1`): "version is 2",
	altered(`"v":1`, `"v":1,"if":1`):  "unknown field",
	altered(`"v":1`, `"v":1,"v":1`):   "duplicate field",
	altered("deleteAt", "DELETEAT"):   "unknown field",
	altered("c1", "c2"):               "another UID",
	altered("03:14:05.5Z", "soon"):    "cannot be read",
	altered("03:14", "03:03"):         "before requestedAt",
	altered("2030", "0001"):           "requestedAt is missing",
	altered(`"2030-01-02T03:14:05.5Z"`, "null"):                    "deleteAt is missing",
	altered("2030-01-02T03:14:05.5Z", "9999-12-31T23:59:59-05:00"): "deleteAt is missing",
}

func TestAMalformedRecordSaysWhatIsWrong(t *testing.T) {
	for text, want := range malformedRecords {
		if r, err := parseRecord(text, "c1"); r != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %+v, %v; want an error with %q", text, r, err, want)
		}
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(storedRecord, int64(time.Minute))
	f.Add(altered("03:04:05.5Z", "03:04:05+01:00"), int64(math.MaxInt64))
	for text := range malformedRecords {
		f.Add(text, int64(0))
	}
	f.Fuzz(func(t *testing.T, text string, nanoseconds int64) {
		child := testChild(annotated(text))
		r, err := parseRecord(text, "c1")
		p := testConfig.decide(child, request{}, parentGone, requestedAt)
		if want := err == nil && !r.DeleteAt.After(requestedAt); p.deleteNow != want || (p.malformed == nil) != (err == nil) {
			t.Fatalf("parsed as %+v, %v, and planned as %+v", r, err, p)
		}

		// Whatever was there, a request leaves a record that can be read back, so
		// that repeating the request writes nothing.
		req := asked(request{delete: true, delay: time.Duration(nanoseconds & math.MaxInt64), at: requestedAt})
		if p = testConfig.decide(child, req, parentPresent, requestedAt); p.record != nil {
			if text, err = p.record.encode(); err != nil {
				t.Fatal(err)
			}
		}
		again := testConfig.decide(testChild(annotated(text)), req, parentPresent, requestedAt)
		if again.record != nil || again.malformed != nil || !again.deadline.Equal(p.deadline) {
			t.Fatalf("planned %+v, and then %+v for %s", p, again, text)
		}
	})
}
