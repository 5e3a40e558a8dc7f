package shape

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unsafe"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var errReset = errors.New("connection reset")

func page(size int) *metav1.PartialObjectMetadataList {
	list := &metav1.PartialObjectMetadataList{
		TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: partialListKind},
		ListMeta: metav1.ListMeta{ResourceVersion: "9", Continue: "more"},
	}
	for i := range size {
		list.Items = append(list.Items, *partial(fmt.Sprint("w", i), "5"))
	}
	return list
}

func status(code int32) *metav1.Status {
	return &metav1.Status{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusFailure, Code: code, Message: "too old"}
}

func list(body io.Reader, contentType string) (objects []*Object, meta metav1.ListMeta, err error) {
	meta, err = decoderFor(Metadata).List(body, contentType, func(raw *Raw) error {
		objects = append(objects, raw.Identity())
		return nil
	})
	return objects, meta, err
}

func TestSingleDecodesAnObjectAndNothingElse(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, e wire) {
		if o, err := single(Metadata, bytes.NewReader(e.object(partial("w", "5"))), e.contentType); err != nil || identityOf(o) != "shop/w u1 5 map[app:web]" {
			t.Errorf("got %v, %v", o, err)
		}
		if _, err := single(Metadata, bytes.NewReader(e.object(status(500))), e.contentType); !errors.Is(err, ErrGarbled) {
			t.Errorf("a Status gave %v", err)
		}
		if _, err := single(Metadata, iotest.ErrReader(errReset), e.contentType); !errors.Is(err, errReset) {
			t.Errorf("a failed read gave %v", err)
		}
	})
}

func TestMetadataIsNeverPassedOffAsAStruct(t *testing.T) {
	body := bytes.NewReader(asProtobuf.object(partial("w", "5")))
	if _, err := single(structOf[sized](), body, mediaProtobuf); !errors.Is(err, ErrGarbled) {
		t.Errorf("got %v", err)
	}
}

func TestListDecodesAPage(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, e wire) {
		for _, size := range []int{0, 1, 2000} {
			objects, meta, err := list(bytes.NewReader(e.object(page(size))), e.contentType)
			if err != nil || len(objects) != size || meta.ResourceVersion != "9" || meta.Continue != "more" {
				t.Fatalf("got %d of %d objects, %+v, %v", len(objects), size, meta, err)
			}
			for i, o := range objects {
				if identityOf(o) != fmt.Sprintf("shop/w%d u1 5 map[app:web]", i) {
					t.Fatalf("item %d is %s", i, identityOf(o))
				}
				if unsafe.StringData(o.Namespace) != unsafe.StringData(objects[0].Namespace) {
					t.Fatalf("item %d has a namespace string of its own", i)
				}
			}
		}
	})
}

func TestListHandsOverItemsBeforeThePageEnds(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, e wire) {
		data := e.object(page(10))
		objects, _, err := list(io.MultiReader(bytes.NewReader(data[:len(data)/2]), iotest.ErrReader(errReset)), e.contentType)
		if len(objects) < 3 || !errors.Is(err, errReset) {
			t.Errorf("got %d objects, %v", len(objects), err)
		}
	})
}

func TestATruncatedPageIsNeverAShortList(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, e wire) {
		data := e.object(page(2))
		for cut := range data {
			objects, meta, err := list(bytes.NewReader(data[:cut]), e.contentType)
			// Protobuf's envelope ends with fields that carry nothing.
			whole := err == nil && len(objects) == 2 && meta.Continue == "more"
			if !whole && !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Fatalf("cut at %d of %d: %d objects, %v", cut, len(data), len(objects), err)
			}
		}
	})
}

func TestWhatIsNoListIsNeverAnEmptyList(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, e wire) {
		for _, body := range slices.Concat(
			[][]byte{e.object(status(500)), e.object(partial("w", "1"))},
			bytes.Fields([]byte(`<html></html> null {"a":1} [{},{}] {"kind":"Table","rows":[]} {"items":{}} {"items":[{}]} {"items":[]}{}`)),
		) {
			if _, _, err := list(bytes.NewReader(body), e.contentType); !errors.Is(err, ErrGarbled) {
				t.Errorf("%q gave %v", body, err)
			}
		}
	})
	if _, meta, err := list(strings.NewReader(`{"kind":"WidgetList","metadata":{"resourceVersion":"3"}}`), mediaJSON); err != nil || meta.ResourceVersion != "3" {
		t.Errorf("a list without items gave %+v, %v", meta, err)
	}
}
