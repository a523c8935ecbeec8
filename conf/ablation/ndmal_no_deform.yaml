model: {deformable: false}
