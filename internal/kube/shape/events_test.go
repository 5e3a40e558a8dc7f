package shape

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	duckv1 "knative.dev/pkg/apis/duck/v1"
)

func frames(e wire) [][]byte {
	end := partial("", "3")
	end.Annotations = map[string]string{metav1.InitialEventsAnnotationKey: "true"}
	return [][]byte{
		e.event(watch.Added, partial("a", "1")),
		e.event(watch.Bookmark, end),
		e.event(watch.Modified, partial("a", "4")),
		e.event(watch.Bookmark, partial("", "5")),
		e.event(watch.Deleted, partial("a", "6")),
	}
}

var framesSay = []string{
	"ADDED shop/a u1 1 map[app:web] false",
	"BOOKMARK   3 map[] true",
	"MODIFIED shop/a u1 4 map[app:web] false",
	"BOOKMARK   5 map[] false",
	"DELETED shop/a u1 6 map[app:web] false",
}

func say(e Event) string {
	o := &Object{ResourceVersion: e.Version}
	if e.Raw != nil {
		o = e.Raw.Identity()
	}
	return fmt.Sprint(e.Type, " ", identityOf(o), " ", e.InitialEventsEnd)
}

func drain(s Shape, body io.Reader, contentType string) (events []string, err error) {
	r := decoderFor(s).Events(body, contentType)
	for {
		event, err := r.Next()
		if err != nil {
			return events, err
		}
		events = append(events, say(event))
	}
}

// isEOF is strict because a caller may use either == or errors.Is.
func isEOF(err error) bool { return err == io.EOF } //nolint:errorlint // see above

func TestEventsSurviveAnyChunking(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, e wire) {
		var separator []byte
		if e.contentType == mediaJSON {
			separator = []byte("\n")
		}
		const rounds = 200 // more than a read buffer's worth
		data := bytes.Repeat(append(bytes.Join(frames(e), separator), separator...), rounds)
		for _, chunk := range []func(io.Reader) io.Reader{func(r io.Reader) io.Reader { return r }, iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader} {
			got, err := drain(Metadata, chunk(bytes.NewReader(data)), e.contentType)
			if !isEOF(err) || !slices.Equal(got, slices.Repeat(framesSay, rounds)) {
				t.Errorf("got %d events, then %v", len(got), err)
			}
		}
	})
}

func TestNextNeverReadsPastItsFrame(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, e wire) {
		var body bytes.Buffer // reading it when empty would end the stream
		r := decoderFor(Metadata).Events(&body, e.contentType)
		for i, frame := range frames(e) {
			body.Write(frame)
			if event, err := r.Next(); err != nil || say(event) != framesSay[i] {
				t.Fatalf("frame %d: got %+v, %v", i, event, err)
			}
		}
	})
}

func TestOnlyAFrameBoundaryIsACleanEnd(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, e wire) {
		all := frames(e)
		data := bytes.Join(all, nil)
		whole, boundary := 0, 0
		for cut := range data {
			if cut == boundary+len(all[whole]) {
				whole, boundary = whole+1, cut
			}
			got, err := drain(Metadata, bytes.NewReader(data[:cut]), e.contentType)
			if len(got) != whole || errors.Is(err, io.EOF) != (cut == boundary) || errors.Is(err, io.ErrUnexpectedEOF) == (cut == boundary) {
				t.Fatalf("cut at %d: %d events, then %v", cut, len(got), err)
			}
			got, err = drain(Metadata, iotest.DataErrReader(io.MultiReader(bytes.NewReader(data[:cut]), iotest.ErrReader(errReset))), e.contentType)
			if len(got) != whole || !errors.Is(err, errReset) || errors.Is(err, ErrGarbled) {
				t.Fatalf("reset at %d: %d events, then %v", cut, len(got), err)
			}
		}
	})
}

func TestAnErrorEventIsAStatusError(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, e wire) {
		_, err := drain(Metadata, bytes.NewReader(e.event(watch.Error, status(410))), e.contentType)
		if _, bare := err.(*apierrors.StatusError); !bare || !apierrors.IsGone(err) || err.Error() != "too old" { //nolint:errorlint // it must be bare
			t.Errorf("got %#v", err)
		}
	})
}

func TestABadFrameIsGarbled(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, e wire) {
		huge := partial("a", "1")
		huge.Annotations["note"] = strings.Repeat("x", maxFrame+2*readSize)
		for name, frame := range map[string][]byte{
			"unknown type": e.event("RENAMED", partial("a", "1")),
			"no type":      e.event("", partial("a", "1")),
			"no object":    e.frame(&metav1.WatchEvent{Type: "ADDED"}),
			"no name":      e.event(watch.Added, partial("", "1")),
			"wrong object": e.event(watch.Modified, status(500)),
			"not a frame":  []byte("<html>Bad Gateway</html>"),
			"oversized":    e.event(watch.Added, huge),
		} {
			got, err := drain(Metadata, bytes.NewReader(slices.Concat(frames(e)[0], frame)), e.contentType)
			if len(got) != 1 || !errors.Is(err, ErrGarbled) || errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("%s: %d events, then %v", name, len(got), err)
			}
		}
	})
}

func TestAMisfitDoesNotEndTheStream(t *testing.T) {
	body := `{"type":"ADDED","object":` + widget("1", `"spec":7`) + "}\n" +
		`{"object":` + widget("2", `"spec":{"size":"big"}`) + `,"extra":[],"type":"MODIFIED"}`
	r := decoderFor(structOf[sized]()).Events(strings.NewReader(body), mediaJSON)
	if first := must(must(r.Next()).Raw.As(structOf[sized]())); first.Err == nil {
		t.Errorf("the first object fits: %+v", first.Value)
	}
	if value, ok := must(must(r.Next()).Raw.As(structOf[sized]())).Value.(*sized); !ok || value.Spec.Size != "big" {
		t.Errorf("the second object is %+v", value)
	}
}

func TestAnIdleReaderHoldsNoBuffers(t *testing.T) {
	heap := func() int64 {
		runtime.GC()
		runtime.GC() // the second empties the pools
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	inBothEncodings(t, func(t *testing.T, e wire) {
		large := partial("a", "1")
		large.Annotations["note"] = strings.Repeat("x", 100<<10)
		frame := e.event(watch.Added, large)
		readers := make([]*EventReader, 200)
		before := heap()
		for i := range readers {
			readers[i] = decoderFor(Metadata).Events(bytes.NewReader(frame), e.contentType)
			must(readers[i].Next())
			if _, err := readers[i].Next(); !isEOF(err) { // a watch would wait here
				t.Fatal(err)
			}
		}
		if each := (heap() - before) / int64(len(readers)); each > 2<<10 {
			t.Errorf("an idle reader holds %d bytes", each)
		}
		runtime.KeepAlive(readers)
	})
}

// fuzzStream checks that any bytes end in an error of a documented class, and
// that chunking and the shape make no difference to the events before it.
func fuzzStream(f *testing.F, e wire, shapes ...Shape) {
	f.Add(bytes.Join(frames(e), nil))
	f.Add(e.event(watch.Error, status(410)))
	f.Add(e.object(page(2)))
	f.Add(e.object(partial("w", "1")))
	f.Fuzz(func(t *testing.T, data []byte) {
		want, _ := drain(Metadata, iotest.OneByteReader(bytes.NewReader(data)), e.contentType)
		for _, s := range shapes {
			got, err := drain(s, bytes.NewReader(data), e.contentType)
			_, isStatus := errors.AsType[*apierrors.StatusError](err)
			if !slices.Equal(got, want) || !isEOF(err) && !isStatus && !isBadBody(err) {
				t.Fatalf("%v: got %q, then %v; want %q", s, got, err, want)
			}
			if _, err := decoderFor(s).List(bytes.NewReader(data), e.contentType, keepAs(s, new(*Object))); err != nil && !isBadBody(err) {
				t.Fatalf("%v: List: %v", s, err)
			}
			if o, err := single(s, bytes.NewReader(data), e.contentType); err != nil && !isBadBody(err) || err == nil && !s.Same(o, o) {
				t.Fatalf("%v: Single: %v, %v", s, o, err)
			}
		}
	})
}

func isBadBody(err error) bool {
	return errors.Is(err, ErrGarbled) || errors.Is(err, io.ErrUnexpectedEOF)
}

func FuzzJSONStream(f *testing.F) {
	f.Add([]byte(`{"object":` + specimen + `,"type":"ADDED"}`))
	f.Add([]byte(specimen))
	fuzzStream(f, asJSON, Metadata, structOf[duckv1.KResource](), structOf[unstructured.Unstructured](), structOf[flattened](), must(Field(".*.*")))
}

func FuzzProtobufStream(f *testing.F) {
	fuzzStream(f, asProtobuf, Metadata, structOf[metav1.PartialObjectMetadata]())
}
