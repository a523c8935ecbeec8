model: {nested: false}
