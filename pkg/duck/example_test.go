package duck_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/pkg/duck"
)

// Without sharedmain, make the factory yourself. It starts nothing until a
// tracker reads through it.
func ExampleNewInformerFactory() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	config := &rest.Config{Host: "https://127.0.0.1:6443"}

	factory, err := duck.NewInformerFactory(ctx, config, duck.WithIdleGrace(time.Minute))
	if err != nil {
		log.Print(err)
		return
	}
	ctx = duck.WithInformerFactory(ctx, factory)

	same, _ := duck.GetInformerFactory(ctx)
	fmt.Println(same == factory, len(factory.Watches()))
	// Output: true 0
}
