package ctrlruntime

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"testing/synctest"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/duckwatch/duckwatch/pkg/duck"
)

type offlineManager struct{ manager.Manager }

func (*offlineManager) GetConfig() *rest.Config {
	return &rest.Config{Host: "http://127.0.0.1", Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("offline")
	}}
}

func TestTheSharedFactoryStopsWithItsLastController(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mgr := &offlineManager{}
		start := func() (*duck.InformerFactory, context.CancelFunc) {
			ctx, stop := context.WithCancel(t.Context())
			ctx, err := withFactory(ctx, mgr)
			if err != nil {
				t.Fatal(err)
			}
			factory, _ := duck.GetInformerFactory(ctx)
			return factory, stop
		}
		first, stopFirst := start()
		second, stopSecond := start()
		if first != second {
			t.Error("two controllers of one manager got two factories")
		}

		for _, step := range []struct {
			stop context.CancelFunc
			want string
		}{{stopFirst, "offline"}, {stopSecond, "has stopped"}} {
			step.stop()
			synctest.Wait()
			_, err := second.RESTMapping(t.Context(), schema.GroupVersionKind{Version: "v1", Kind: "Pod"})
			if err == nil || !strings.Contains(err.Error(), step.want) {
				t.Errorf("got %v, want %q", err, step.want)
			}
		}
	})
}
